"""Fits a network, evaluates it on the holdout, stores its bundle and registers the version."""

import hashlib
import json
import secrets
from dataclasses import asdict, replace
from importlib.metadata import version as installed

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
from .backends import IN_PROCESS, Backend
from .dataset import Dataset
from .record import RunRecord
from .retention import work_key
from .scratch import Scratch
from .spec import ModelSpec
from .split import Parts
from .warm_start import shaping_of


def checkpoints_of(model: ModelSpec, record: RunRecord, dataset: Dataset, fingerprint: str) -> Checkpoints:
    """Name the place from which a run resumes, if an earlier one was killed while it trained this very network."""
    champion = model.registry.aliases_of(model.name).champion
    network = repr((dataset.job.shape, dataset.job.settings, dataset.recipe))
    name = hashlib.sha256(f"{fingerprint} {champion} {network} {installed('adloom')}".encode()).hexdigest()[:32]
    return Checkpoints(artifacts_of(model.workspace), f"{work_key(model.name, record.is_experiment)}/{name}")


def fit(
    scratch: Scratch, dataset: Dataset, backend: Backend = IN_PROCESS, checkpoints: Checkpoints | None = None
) -> Bundle:
    job = replace(dataset.job, checkpoints=checkpoints)
    output = scratch.fresh_folder(f"fitted-{job.settings.seed}")
    with progress.step(backend.title) as step:

        def report(epoch: Epoch) -> None:
            step.advance(epoch.share_done, f"epoch {epoch.number}, validation loss {epoch.validation_loss:.4f}")

        backend.run_job(job, output, report)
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


def register(
    model: ModelSpec, scratch: Scratch, record: RunRecord, bundle: Bundle, parts: Parts, fingerprint: str
) -> Version:
    with progress.step("Evaluation") as step:
        evaluation = evaluate(bundle, scan_snapshot(parts.holdout))
        packages = {name: installed(name) for name in ("adloom", "torch", "numpy", "polars")}
        lineage = {"run": record.id, "fingerprint": fingerprint, "settings": shaping_of(model), "packages": packages}
        lineage |= bundle.manifest.lineage
        if frozen := frozen_present(model.project, checking=model.name):
            lineage["frozen_present"] = frozen.isoformat()
        if snapshots := snapshots_read():
            lineage["snapshots"] = snapshots
        if warm := parts.warm_start:
            lineage |= {"continues": warm.version.number, "warm_runs": warm.runs}
        found = {name: value for name, value in vars(evaluation).items() if name != "metrics"}
        found |= {"profile": profile_of(bundle, scan_snapshot(parts.holdout)), "lineage": lineage}
        folder, key = scratch.fresh_folder("stored") / "bundle", f"bundles/{model.name}/{secrets.token_hex(8)}"
        replace(bundle, manifest=bundle.manifest.model_copy(update=found)).save(folder, parts.learnt)
        store_folder(model.workspace, folder, key)
        version = model.registry.add_version(model.name, key, fingerprint, evaluation.metrics, record.id)
        record.version = version.number
        step.result = f"version {version.number}, {headline(version.metrics)}"
    return version
