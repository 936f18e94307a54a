"""Puts every view that is or may be served into the online store."""

from contextlib import suppress
from datetime import UTC, datetime

import polars as pl

from ...features.settings import View
from ...features.sources.columns import TIME
from ...features.store.online import view_id
from ...features.store.snapshots import ensure_snapshot, scan_view, snapshot_path
from ...infra import story
from ...infra.errors import AdloomError, DataRefused
from ...infra.registry import Registry
from ...infra.registry.alerts import close_alerts
from ...infra.registry.locks import MATERIALIZING
from ...infra.registry.records import MaterializedView
from ...trainers.manifest import manifest_of
from ..monitoring.alerting import announce
from ..project.present import frozen_present
from ..project.settings import Project


def materialize(
    project: Project, needed: dict[str, View] | None = None, only: str | None = None
) -> list[MaterializedView]:
    """Bad data in a `needed` view (by default, any of the project's) is refused. Others keep their last good copy."""
    workspace, registry, declared = project.workspace, Registry(project.workspace), project.settings.features
    needed = declared if needed is None else needed
    named = [*declared.items(), *needed.items(), *served_views(project, registry)]
    views = list({view_id(*view): view for view in named if only in (None, view[0])}.values())
    if not views:
        return []
    with story.step("Online features") as step, registry.locks.hold(MATERIALIZING):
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
        entities = Repository(workspace, registry).materialize(views, frozen_at, now, list(declared.items()))
        materialized = [
            _described(project, name, view, frozen_at or now, now, entities.get(view_id(name, view), 0))
            for name, view in declared.items()
            if view_id(name, view) in entities or view.feast
        ]
        registry.record_views(materialized, list(declared))
        step.result = ", ".join(
            f"{view.name} ({view.entities:,})" for view in materialized if not view.definition["feast"]
        )
    return materialized


def _described(
    project: Project, name: str, view: View, as_of: datetime, now: datetime, online: int
) -> MaterializedView:
    definition = view.model_dump(mode="json")
    if view.feast:
        return MaterializedView(name, definition, as_of, now, online)
    rows = scan_view(project.workspace, name, view).drop_nulls(view.entity)
    known, newest = rows.select(pl.struct(view.entity).n_unique(), pl.col(TIME).max()).collect().row(0)
    return MaterializedView(name, definition, as_of, now, online, online / max(known, 1), view.timestamp and newest)


def served_views(project: Project, registry: Registry) -> list[tuple[str, View]]:
    """As champions and their rollback targets define them, which may not be as the project file now does."""
    views = []
    for model, aliases in registry.aliases().items():
        for number in aliases.served:
            with suppress(AdloomError):  # a damaged bundle cannot be served either
                views += manifest_of(project.workspace, registry.version(model, number)).recipe.views.items()
    return views


def refresh(project: Project, name: str) -> None:
    """One view, on its schedule. Refused data raises an alert, and the last accepted copy is materialized."""
    registry, subject = Registry(project.workspace), f"view {name}"
    try:
        ensure_snapshot(project.workspace, name, project.settings.features[name], fresh=True)
        close_alerts(registry, subject, ["refused"])
    except DataRefused as error:
        announce(
            project, registry, subject, "refused", f"{str(error).splitlines()[0]} It keeps its last accepted data."
        )
    materialize(project, needed={}, only=name)
