"""Fits a network, evaluates it on the holdout, stores its bundle and registers the version."""

import hashlib
import json
import secrets
from collections.abc import Callable
from dataclasses import asdict, replace
from importlib.metadata import version as installed
from pathlib import Path

from ...features.sources.places.reads import snapshots_read
from ...features.sources.snapshot import scan_snapshot
from ...infra import progress
from ...infra.registry import Version
from ...infra.storage import artifacts_of, store_folder
from ...trainers import job as jobs
from ...trainers.bundle import Bundle
from ...trainers.checkpoints import Checkpoints
from ...trainers.evaluation import evaluate, profile_of
from ...trainers.loop.device import Device
from ...trainers.loop.fit import Epoch
from ...trainers.manifest import Manifest
from ..project.present import frozen_present
from ..reports import headline
from .dataset import Dataset
from .run import OpenRun
from .split import Parts
from .warm_start import shaping_of

Runner = Callable[[jobs.TrainingJob, Path, Callable[[Epoch], None]], None]


def fit(run: OpenRun, dataset: Dataset, runner: Runner = jobs.run_job, title: str = "Training") -> Bundle:
    output, job = run.fresh_folder(f"fitted-{dataset.job.settings.seed}"), dataset.job
    if run.id:
        champion, network = run.registry.aliases_of(run.name).champion, repr((job.shape, job.settings, dataset.recipe))
        name = hashlib.sha256(f"{run.fingerprint} {champion} {network} {installed('adloom')}".encode()).hexdigest()[:32]
        job = replace(job, checkpoints=Checkpoints(artifacts_of(run.workspace), f"{run.work}/{name}"))
    with progress.step(title) as step:

        def report(epoch: Epoch) -> None:
            step.advance(epoch.share_done, f"epoch {epoch.number}, validation loss {epoch.validation_loss:.4f}")

        runner(job, output, report)
        summary = json.loads((output / jobs.SUMMARY).read_text())
        epochs = summary["epochs"]
        rate = sum(epoch["rows"] for epoch in epochs) / sum(epoch["seconds"] for epoch in epochs)
        step.result = f"{len(epochs)} epoch{'s' * (len(epochs) > 1)} at {rate:,.0f} rows/s"
        if resumed := summary.pop("resumed_in_epoch"):
            step.result += f", resumed in epoch {resumed}"
        device = Device(**summary.pop("device"))
        step.result += f", on {device}"
    manifest = Manifest(
        recipe=dataset.recipe,
        shape=job.shape,
        training=job.settings,
        labels=dataset.labels,
        lineage={"device": asdict(device)},
        **summary,
    )
    return Bundle.of_files(manifest, dataset.encoder, output)


def register(run: OpenRun, bundle: Bundle, parts: Parts) -> Version:
    assert run.id
    with progress.step("Evaluation") as step:
        evaluation = evaluate(bundle, scan_snapshot(parts.holdout))
        packages = {name: installed(name) for name in ("adloom", "torch", "numpy", "polars")}
        lineage = {"run": run.id, "fingerprint": run.fingerprint, "settings": shaping_of(run), "packages": packages}
        lineage |= bundle.manifest.lineage
        if frozen := frozen_present(run.project, checking=run.name):
            lineage["frozen_present"] = frozen.isoformat()
        if snapshots := snapshots_read():
            lineage["snapshots"] = snapshots
        if warm := parts.warm_start:
            lineage |= {"continues": warm.version.number, "warm_runs": warm.runs}
        found = {name: value for name, value in vars(evaluation).items() if name != "metrics"}
        found |= {"profile": profile_of(bundle, scan_snapshot(parts.holdout)), "lineage": lineage}
        folder, key = run.fresh_folder("stored") / "bundle", f"bundles/{run.name}/{secrets.token_hex(8)}"
        replace(bundle, manifest=bundle.manifest.model_copy(update=found)).save(folder, parts.learnt)
        store_folder(run.workspace, folder, key)
        version = run.registry.add_version(run.name, key, run.fingerprint, evaluation.metrics, run.id)
        run.version = version.number
        step.result = f"version {version.number}, {headline(version.metrics)}"
    return version
