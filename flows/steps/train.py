"""Fits a network, evaluates it on the holdout, stores its bundle and registers the version."""

import json
import secrets
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version as installed
from pathlib import Path

import safetensors.numpy

from ...features.encoding.encoder import Encoder
from ...features.sources.snapshot import scan_snapshot
from ...infra import story
from ...infra.registry import Version
from ...infra.storage import store_folder
from ...trainers import job as jobs
from ...trainers.bundle import Bundle, load_network
from ...trainers.evaluation import evaluate
from ...trainers.loop.fit import Epoch
from ...trainers.manifest import Manifest
from ..reports import headline
from .dataset import Dataset, Parts
from .run import OpenRun

Runner = Callable[[jobs.Job, Path, Callable[[Epoch], None]], None]


def fit(run: OpenRun, dataset: Dataset, runner: Runner = jobs.run_job, title: str = "Training") -> Bundle:
    output = run.folder / f"fitted-{dataset.job.settings.seed}"
    with story.step(title) as step:

        def report(epoch: Epoch) -> None:
            step.advance(epoch.share_done, f"epoch {epoch.number}, validation loss {epoch.validation_loss:.4f}")

        runner(dataset.job, output, report)
        summary = json.loads((output / jobs.SUMMARY).read_text())
        epochs = summary["epochs"]
        rate = sum(epoch["rows"] for epoch in epochs) / sum(epoch["seconds"] for epoch in epochs)
        step.result = f"{len(epochs)} epoch{'s' * (len(epochs) > 1)} at {rate:,.0f} rows/s"
    job = dataset.job
    manifest = Manifest(recipe=dataset.recipe, shape=job.shape, training=job.settings, labels=dataset.labels, **summary)
    return Bundle(manifest, load_encoder(dataset), load_network(job.shape, output / jobs.WEIGHTS))


def load_encoder(dataset: Dataset) -> Encoder:
    return Encoder(**safetensors.numpy.load_file(dataset.encoder))


def register(run: OpenRun, bundle: Bundle, parts: Parts, fingerprint: str) -> Version:
    assert run.id
    with story.step("Evaluation") as step:
        evaluation = evaluate(bundle, scan_snapshot(parts.holdout))
        packages = {name: installed(name) for name in ("adloom", "torch", "numpy", "polars")}
        lineage = {"run": run.id, "fingerprint": fingerprint, "packages": packages}
        manifest = bundle.manifest.model_copy(update={"label_aucs": evaluation.label_aucs, "lineage": lineage})
        replace(bundle, manifest=manifest).save(run.folder / "bundle")
        key = f"bundles/{run.name}/{secrets.token_hex(8)}"
        store_folder(run.workspace, run.folder / "bundle", key)
        version = run.registry.add_version(run.name, key, fingerprint, evaluation.metrics, run.id)
        run.version = version.number
        step.result = f"version {version.number}, {headline(version.metrics)}"
    return version
