"""Puts every view that is or may be served into the online store."""

from contextlib import suppress
from datetime import UTC, datetime

from ...features.settings import View
from ...features.store.online import view_id
from ...features.store.snapshots import ensure_snapshot, snapshot_path
from ...infra import story
from ...infra.errors import AdloomError, DataRefused
from ...infra.registry import Registry
from ...infra.registry.records import MaterializedView
from ...trainers.manifest import manifest_of
from ..project.present import frozen_present
from ..project.settings import Project

MATERIALIZING = "materialize"  # the name of its lock


def materialize(project: Project, needed: dict[str, View] | None = None) -> list[MaterializedView]:
    """Bad data in a `needed` view (by default, any of the project's) is refused. Others keep their last good copy."""
    workspace, registry, declared = project.workspace, Registry(project.workspace), project.settings.features
    needed = declared if needed is None else needed
    named = [*declared.items(), *needed.items(), *served_views(project, registry)]
    views = list({view_id(*view): view for view in named}.values())
    if not views:
        return []
    with story.step("Online features") as step, workspace.lock(MATERIALIZING):
        from ...features.store.repository import Repository

        for name, view in views:
            try:
                ensure_snapshot(workspace, name, view, fresh=needed.get(name) == view)
            except DataRefused as error:
                if needed.get(name) == view:
                    raise
                story.say(f'View "{name}" is not online. {error}', "yellow")
        views = [view for view in views if snapshot_path(workspace, *view).exists()]
        now = datetime.now(UTC)
        frozen_at = frozen_present(project)
        entities = Repository(workspace, registry).materialize(views, frozen_at, now)
        materialized = [
            MaterializedView(
                name, view.model_dump(mode="json"), frozen_at or now, now, entities.get(view_id(name, view), 0)
            )
            for name, view in declared.items()
            if view_id(name, view) in entities or view.feast
        ]
        registry.record_views(materialized)
        step.result = ", ".join(
            f"{view.name} ({view.entities:,})" for view in materialized if not view.definition["feast"]
        )
    return materialized


def served_views(project: Project, registry: Registry) -> list[tuple[str, View]]:
    """As champions and their rollback targets define them, which may not be as the project file now does."""
    views = []
    for model, aliases in registry.aliases().items():
        for number in aliases.served:
            with suppress(AdloomError):  # a damaged bundle cannot be served either
                views += manifest_of(project.workspace, registry.version(model, number)).recipe.views.items()
    return views
