"""`adloom move`: copies an embedded registry and its bundles to the shared services, and leaves both as they were."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ...features.sources.files import fingerprint
from ...infra import story
from ...infra.errors import AdloomError, UsageError
from ...infra.registry import Registry
from ...infra.registry.copying import copy_registry, require_empty
from ...infra.registry.locks import UP, run_lock
from ...infra.storage import fetch_folder, store_folder
from ..project.settings import Project
from ..steps.materialize import materialize


def move_up(project: Project) -> dict[str, int]:
    """Gives how many rows and bundles were copied. The registry goes last, in one transaction."""
    shared, embedded = project.workspace, project.workspace.embedded()
    moves_registry = shared.database_url != embedded.database_url
    if not moves_registry and shared.has_own_artifacts:
        raise UsageError("Set ADLOOM_DATABASE_URL and ADLOOM_ARTIFACTS to the services to move to.")
    if not (embedded.state / "registry.db").exists():
        raise UsageError(f"{embedded.state} has no registry, so there is nothing to move.")
    source, copied = Registry(embedded), {"bundles": 0, "rows": 0}
    with ExitStack() as locks:
        for name in (UP, *map(run_lock, {*source.aliases(), *project.settings.models})):
            locks.enter_context(
                embedded.lock(name, busy="Stop `adloom up` and any run first, or the copy would lack their work.")
            )
        if moves_registry:
            require_empty(Registry(shared))
        versions = [version for model in source.aliases() for version in source.versions(model)]
        for version in [] if shared.has_own_artifacts else versions:
            with story.step(f"{version.model}, version {version.number}"):
                folder = fetch_folder(embedded, version.bundle)
                if not folder.is_dir():  # it was stored there in the first place
                    continue
                store_folder(shared, folder, version.bundle)
                with TemporaryDirectory() as scratch:
                    copy = fetch_folder(replace(shared, state=Path(scratch)), version.bundle)
                    if fingerprint(sorted(copy.iterdir())) != fingerprint(sorted(folder.iterdir())):
                        raise AdloomError(f"The copy of {folder} differs from it. Nothing is registered. Try again.")
                copied["bundles"] += 1
        if moves_registry:
            with story.step("Registry"):
                copied["rows"] = copy_registry(source, Registry(shared))
    materialize(project, needed={})
    return copied
