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
    """In artifact storage: the checkpoints and shards of a model's runs."""
    return f"{'experiments' if is_experiment else 'work'}/{model}"


def tidy_model(project: Project, registry: Registry, model: str, is_experiment: bool = False) -> None:
    """Call with the run's lock held. A removed version keeps its manifest, so its history still shows.

    Experiments are counted apart, so that no number of them pushes out a version that a run has made or shipped.
    """
    workspace, settings, versions = project.workspace, project.settings.retention, registry.versions(model)
    remove_folder(workspace, work_key(model, is_experiment))
    numbers = registry.experiments(model)
    experiments = [version for version in versions if version.number in numbers]
    others = [] if is_experiment else [version for version in versions if version.number not in numbers]
    for version in [*experiments[: -settings.versions], *others[: -settings.versions]]:
        old = not version.removed and version.created_at < datetime.now(UTC) - settings.age
        if old and registry.remove_version(version):
            remove_folder(workspace, version.bundle, keep=[MANIFEST])
    if workspace.has_own_artifacts and workspace.uses_sqlite:
        # Stored by a run that died before it could register them. Shared storage may hold another registry's.
        storage, known = artifacts_of(workspace), {version.bundle for version in versions}
        written = storage.list(f"bundles/{model}")
        stray = [key for key in written if "/".join(key.split("/")[:3]) not in known]
        storage.remove(key for key in stray if written[key] < datetime.now(UTC) - settings.age)


def tidy_project(project: Project, registry: Registry) -> None:
    """Counts, the prediction log, caches and the log."""
    workspace, age, now = project.workspace, project.settings.retention.age, datetime.now(UTC)
    for model in registry.aliases():
        monitor = project.settings.models[model].monitoring if model in project.settings.models else MonitorSettings()
        forget_counts(registry, model, now - max(age, monitor.window))
        forget_predictions(registry, model, now - monitor.window - monitor.delay, monitor.log_mb * 1e6)
    for folder in [*workspace.state.glob("downloads/bundles/*/*"), *workspace.state.glob("scratch/tmp*")]:
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > max(age.total_seconds(), SCRATCH_S):
                shutil.rmtree(folder)
    workspace.rotate_log()
