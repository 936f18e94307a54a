"""`adloom move`: copies an embedded registry and its bundles to the shared services, and leaves both as they were."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ...features.sources.places.listing import fingerprint
from ...infra import progress
from ...infra.errors import AdloomError, UsageError
from ...infra.registry import Registry, Version
from ...infra.registry.copying import copy_registry, holds_all_runs, require_empty
from ...infra.registry.locks import UP, run_lock
from ...infra.storage import fetch_folder, store_folder
from ...infra.workspace import Workspace
from ..project.settings import Project
from ..steps.materialize import materialize


@dataclass(frozen=True)
class Copied:
    """How much a move has copied."""

    bundles: int
    rows: int  # of the registry


def move_up(project: Project) -> Copied:
    """Copy the bundles, then the registry in one transaction, and then fill the online store."""
    shared = project.workspace
    embedded = shared.embedded()
    if shared.database_url == embedded.database_url and shared.has_own_artifacts:
        raise UsageError("Set ADLOOM_DATABASE_URL and ADLOOM_ARTIFACTS to the services to move to.")
    source = Registry(embedded)
    target = Registry(shared)
    has_moved = holds_all_runs(target, source)  # the registry may have moved before the bundles, or need not move
    current = target if has_moved else source
    rows = 0
    with _nothing_running(embedded, models={*current.aliases(), *project.settings.models}):
        if not has_moved:
            require_empty(target)
        versions = [] if shared.has_own_artifacts else _versions_stored_in(embedded, current)
        for version in versions:
            _copy_bundle(shared, version)
        if not has_moved:
            with progress.step("Registry"):
                rows = copy_registry(source, target)
    materialize(project, needed={})
    return Copied(bundles=len(versions), rows=rows)


@contextmanager
def _nothing_running(embedded: Workspace, models: set[str]) -> Iterator[None]:
    """Hold the locks of `adloom up` and of every run."""
    run_locks = [run_lock(model, is_experiment) for model in models for is_experiment in (False, True)]
    busy = "Stop `adloom up` and any run first, or the copy would lack their work."
    with ExitStack() as held:
        for name in (UP, *run_locks):
            held.enter_context(embedded.lock(name, busy=busy))
        yield


def _versions_stored_in(embedded: Workspace, registry: Registry) -> list[Version]:
    versions = [version for model in registry.aliases() for version in registry.versions(model)]
    return [version for version in versions if fetch_folder(embedded, version.bundle).is_dir()]


def _copy_bundle(shared: Workspace, version: Version) -> None:
    """Store a bundle in the shared artifacts, and read it back to compare."""
    with progress.step(f"{version.model}, version {version.number}"), TemporaryDirectory() as scratch:
        original = fetch_folder(shared.embedded(), version.bundle)
        store_folder(shared, original, version.bundle)
        copy = fetch_folder(replace(shared, state=Path(scratch)), version.bundle)  # so not from any cache
        if fingerprint(sorted(copy.iterdir())) != fingerprint(sorted(original.iterdir())):
            raise AdloomError(f"The copy of {original} differs from it. Try again.")
