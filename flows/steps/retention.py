"""Removes what is old, and never what an alias points at or a run is using."""

import shutil
import time
from contextlib import suppress
from datetime import UTC, datetime

from ...infra.registry import Registry
from ...infra.registry.predictions import forget_predictions
from ...infra.registry.traffic import forget_counts
from ...infra.storage import artifacts_of, remove_folder
from ...serving.settings import MonitorSettings
from ...trainers.bundle_files import MANIFEST
from ..project.settings import Project

SCRATCH_S = 2 * 86_400  # longer than any command takes


def work_key(model: str, is_experiment: bool) -> str:
    """Name the place in artifact storage for the checkpoints and shards of a model's runs."""
    return f"{'experiments' if is_experiment else 'work'}/{model}"


def tidy_model(project: Project, registry: Registry, model: str, is_experiment: bool = False) -> None:
    """Remove a model's old versions, with the run's lock held. Each keeps its manifest, so its history still shows.

    Experiments are counted apart, so that no number of them pushes out a version that a run has made or shipped.
    """
    workspace = project.workspace
    retention = project.settings.retention
    remove_folder(workspace, work_key(model, is_experiment))

    versions = registry.versions(model)
    experiment_numbers = registry.experiments(model)
    groups = [[version for version in versions if version.number in experiment_numbers]]
    if not is_experiment:
        groups.append([version for version in versions if version.number not in experiment_numbers])
    oldest_kept = datetime.now(UTC) - retention.age
    for group in groups:
        for version in group[: -retention.versions]:
            if not version.removed and version.created_at < oldest_kept and registry.remove_version(version):
                remove_folder(workspace, version.bundle, keep=[MANIFEST])

    if workspace.has_own_artifacts and workspace.uses_sqlite:  # shared storage may hold another registry's bundles
        _remove_unregistered_bundles(project, model, {version.bundle for version in versions}, oldest_kept)


def _remove_unregistered_bundles(project: Project, model: str, registered: set[str], oldest_kept: datetime) -> None:
    """Remove what was stored by runs that died before they could register it."""
    storage = artifacts_of(project.workspace)
    stale_keys = []
    for key, written_at in storage.list(f"bundles/{model}").items():
        bundle = "/".join(key.split("/")[:3])
        if bundle not in registered and written_at < oldest_kept:
            stale_keys.append(key)
    storage.remove(stale_keys)


def tidy_project(project: Project, registry: Registry) -> None:
    """Remove old counts, logged predictions and cached files, and rotate the log."""
    workspace = project.workspace
    age = project.settings.retention.age
    now = datetime.now(UTC)
    for model in registry.aliases():
        monitor = project.settings.models[model].monitoring if model in project.settings.models else MonitorSettings()
        forget_counts(registry, model, now - max(age, monitor.window))
        forget_predictions(registry, model, now - monitor.window - monitor.delay, monitor.log_mb * 1e6)
    for folder in [*workspace.state.glob("downloads/bundles/*/*"), *workspace.state.glob("scratch/tmp*")]:
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > max(age.total_seconds(), SCRATCH_S):
                shutil.rmtree(folder)
    workspace.rotate_log()
