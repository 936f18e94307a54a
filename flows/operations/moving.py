"""`adloom move`: copies an embedded registry and its bundles to the shared services, and leaves both as they were."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ...features.sources.files import fingerprint
from ...infra import progress
from ...infra.errors import AdloomError, UsageError
from ...infra.registry import Registry, Version
from ...infra.registry.copying import copy_registry, holds_all_runs, require_empty
from ...infra.registry.locks import UP, run_lock
from ...infra.storage import fetch_folder, store_folder
from ...infra.workspace import Workspace
from ..project.settings import Project
from ..steps.materialize import materialize


def move_up(project: Project) -> dict[str, int]:
    """Gives how many rows and bundles were copied. The registry goes last, in one transaction."""
    shared, embedded = project.workspace, project.workspace.embedded()
    if shared.database_url == embedded.database_url and shared.has_own_artifacts:
        raise UsageError("Set ADLOOM_DATABASE_URL and ADLOOM_ARTIFACTS to the services to move to.")
    source, target = Registry(embedded), Registry(shared)
    if holds_all_runs(target, source):  # the registry has moved before the bundles, or need not move
        source = target
    with ExitStack() as locks:
        models = {*source.aliases(), *project.settings.models}
        for name in (UP, *(run_lock(model, is_experiment) for model in models for is_experiment in (False, True))):
            locks.enter_context(
                embedded.lock(name, busy="Stop `adloom up` and any run first, or the copy would lack their work.")
            )
        if source is not target:
            require_empty(target)
        versions = [version for model in source.aliases() for version in source.versions(model)]
        local = [v for v in versions if fetch_folder(embedded, v.bundle).is_dir() and not shared.has_own_artifacts]
        for version in local:
            _copy_bundle(shared, version)
        copied = {"bundles": len(local), "rows": 0}
        if source is not target:
            with progress.step("Registry"):
                copied["rows"] = copy_registry(source, target)
    materialize(project, needed={})
    return copied


def _copy_bundle(shared: Workspace, version: Version) -> None:
    with progress.step(f"{version.model}, version {version.number}"), TemporaryDirectory() as scratch:
        store_folder(shared, folder := fetch_folder(shared.embedded(), version.bundle), version.bundle)
        copy = fetch_folder(replace(shared, state=Path(scratch)), version.bundle)
        if fingerprint(sorted(copy.iterdir())) != fingerprint(sorted(folder.iterdir())):
            raise AdloomError(f"The copy of {folder} differs from it. Try again.")
