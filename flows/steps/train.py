"""Fits a network, evaluates it on the holdout, stores its bundle and registers the version."""

import hashlib
import secrets
import shutil
from dataclasses import replace
from importlib.metadata import version as installed

import polars as pl

from ...features.sources.columns import TIME
from ...features.sources.places.reads import snapshots_read
from ...features.sources.snapshot import scan_snapshot
from ...infra import progress
from ...infra.registry import Version
from ...infra.storage import artifacts_of, store_folder
from ...trainers.bundle import Bundle
from ...trainers.checkpoints import Checkpoints
from ...trainers.evaluation import evaluate, profile_of
from ...trainers.lineage import Lineage
from ...trainers.manifest import Manifest
from ...trainers.summary import Epoch, JobSummary
from ..project.present import frozen_present
from ..reports import headline
from .backends import IN_PROCESS, Backend
from .dataset import Dataset
from .record import RunRecord
from .retention import work_key
from .row_digests import daily_digests
from .scratch import Scratch
from .spec import ModelSpec
from .split import Parts

RECORDED_PACKAGES = ("adloom", "torch", "numpy", "polars")


def checkpoints_of(model: ModelSpec, record: RunRecord, dataset: Dataset, fingerprint: str) -> Checkpoints:
    """Name the place from which a run resumes, if an earlier one was killed while it trained this very network."""
    champion = model.registry.aliases_of(model.name).champion
    network = repr((dataset.job.shape, dataset.job.settings, dataset.recipe))
    name = hashlib.sha256(f"{fingerprint} {champion} {network} {installed('adloom')}".encode()).hexdigest()[:32]
    return Checkpoints(artifacts_of(model.workspace), f"{work_key(model.name, record.is_experiment)}/{name}")


def fit(
    scratch: Scratch, dataset: Dataset, backend: Backend = IN_PROCESS, checkpoints: Checkpoints | None = None
) -> Bundle:
    """Train the dataset's network, and return it as a bundle that is not yet evaluated or stored."""
    job = replace(dataset.job, checkpoints=checkpoints)
    output = scratch.fresh_folder(f"fitted-{job.settings.seed}")
    with progress.step(backend.title) as step:

        def report(epoch: Epoch) -> None:
            step.advance(epoch.share_done, f"epoch {epoch.number}, validation loss {epoch.validation_loss:.4f}")

        backend.run_job(job, output, report)
        summary = JobSummary.read(output)
        step.result = _describe(summary)
    manifest = Manifest(
        recipe=dataset.recipe,
        shape=job.newest_shape or job.shape,
        checked_table_sizes=job.shape.table_sizes if job.newest else None,
        training=job.settings,
        labels=dataset.labels,
        thresholds=summary.thresholds,
        epochs=summary.epochs,
        lineage=Lineage(device=summary.device),
    )
    shutil.copytree(dataset.bundle_files, output, dirs_exist_ok=True)
    return Bundle.of_files(manifest, output)


def register(
    model: ModelSpec, scratch: Scratch, record: RunRecord, bundle: Bundle, parts: Parts, fingerprint: str
) -> Version:
    """Evaluate a bundle on the holdout, store it, and only then give it a version number."""
    with progress.step("Evaluation") as step:
        holdout = scan_snapshot(parts.holdout)
        evaluation = evaluate(bundle.checked, holdout)
        additions = {
            "label_aucs": evaluation.label_aucs,
            "label_positives": evaluation.label_positives,
            "curves": evaluation.curves,
            "profile": profile_of(bundle.checked, holdout),
            "lineage": _lineage(model, record, bundle, parts, fingerprint),
        }
        evaluated = replace(bundle, manifest=bundle.manifest.model_copy(update=additions))

        folder = scratch.fresh_folder("stored") / "bundle"
        evaluated.save(folder, parts.learnt)
        key = f"bundles/{model.name}/{secrets.token_hex(8)}"
        store_folder(model.workspace, folder, key)

        fitted_until = bundle.manifest.recipe.split.newest_learnt  # None, unless the split is by time
        holdout_until = holdout.select(pl.col(TIME).max()).collect().item() if fitted_until else None
        version = model.registry.add_version(
            model.name,
            key,
            fingerprint,
            evaluation.metrics,
            record.id,
            fitted_until=fitted_until,
            holdout_until=holdout_until,
        )
        record.version = version.number
        step.result = f"version {version.number}, {headline(version.metrics)}"
    return version


def _describe(summary: JobSummary) -> str:
    epochs = "1 epoch" if len(summary.epochs) == 1 else f"{len(summary.epochs)} epochs"
    text = f"{epochs} at {summary.rows_per_second:,.0f} rows/s"
    if summary.resumed_in_epoch:
        text += f", resumed in epoch {summary.resumed_in_epoch}"
    return f"{text}, on {summary.device}"


def _lineage(model: ModelSpec, record: RunRecord, bundle: Bundle, parts: Parts, fingerprint: str) -> Lineage:
    present = frozen_present(model.project, checking=model.name)
    warm_start = parts.warm_start
    cut_off = parts.recipe.split.fitted_until if bundle.manifest.training.warm_start else None
    return Lineage(
        run=record.id,
        fingerprint=fingerprint,
        settings=model.settings.warm_start_digest(model.views.values()),
        packages={name: installed(name) for name in RECORDED_PACKAGES},
        device=bundle.manifest.lineage.device,
        snapshots=snapshots_read(),
        frozen_present=present.isoformat() if present else None,
        continues=warm_start.version.number if warm_start else None,
        warm_runs=warm_start.runs if warm_start else 0,
        daily_digests=daily_digests(model, parts.all_rows, cut_off) if cut_off else {},
    )
