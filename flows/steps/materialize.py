"""Puts every view that is or may be served into the online store."""

from contextlib import suppress
from datetime import UTC, datetime

import polars as pl

from ...features.checks import refusal
from ...features.settings import View
from ...features.sources.columns import TIME, time_column
from ...features.sources.files import list_files
from ...features.sources.reading import SourceFile
from ...features.store.online import view_id
from ...features.store.snapshots import refresh_snapshot, scan_view, snapshot_path
from ...infra import story
from ...infra.errors import AdloomError, DataRefused
from ...infra.registry import Registry
from ...infra.registry.records import MaterializedView
from ...trainers.manifest import manifest_of
from ..project import Project


def materialize(project: Project, needed: dict[str, View] | None = None) -> list[MaterializedView]:
    """Bad data in a `needed` view (by default, any of the project's) is refused. Others keep their last good copy."""
    workspace, registry, declared = project.workspace, Registry(project.workspace), project.settings.features
    needed = declared if needed is None else needed
    named = [*declared.items(), *needed.items(), *served_views(project, registry)]
    views = list({view_id(*view): view for view in named}.values())
    if not views:
        return []
    with story.step("Online features") as step:
        from ...features.store.repository import Repository

        for name, view in views:
            try:
                if reason := refusal(refresh_snapshot(workspace, name, view)):
                    raise DataRefused(reason)
            except DataRefused as error:
                if needed.get(name) == view:
                    raise
                story.say(f'View "{name}" keeps its last accepted data. {error}', "yellow")
        views = [view for view in views if snapshot_path(workspace, *view).exists()]
        now = datetime.now(UTC)
        frozen_at = frozen_present(project)
        entities = Repository(workspace, registry).materialize(views, frozen_at, now)
        materialized = [
            MaterializedView(name, view.model_dump(mode="json"), frozen_at or now, now, entities[view_id(name, view)])
            for name, view in declared.items()
            if view_id(name, view) in entities
        ]
        registry.record_views(materialized)
        step.result = ", ".join(f"{view.name} ({view.entities:,})" for view in materialized)
    return materialized


def served_views(project: Project, registry: Registry) -> list[tuple[str, View]]:
    """As champions and their rollback targets define them, which may not be as the project file now does."""
    views = []
    for model, aliases in registry.aliases().items():
        for number in aliases.served:
            with suppress(AdloomError):  # a damaged bundle cannot be served either
                views += manifest_of(project.workspace, registry.version(model, number)).recipe.views.items()
    return views


def frozen_present(project: Project) -> datetime | None:
    """The project's present, unless that is the clock."""
    settings, workspace = project.settings, project.workspace
    if settings.now != "data":
        return None if settings.now == "clock" else settings.now
    newest = [
        scan_view(workspace, name, view).select(pl.col(TIME).max()).collect().item()
        for name, view in settings.features.items()
        if view.timestamp and snapshot_path(workspace, name, view).exists()
    ]
    for model in settings.models.values():
        if model.timestamp:
            with suppress(DataRefused):  # that model's own run says what is wrong with its source
                for path in list_files(model.source, workspace.root):
                    frames = SourceFile(path, model.source).strictly_typed([time_column(model.timestamp)])
                    newest += [frame[TIME].max() for frame in frames]
    return max(newest, default=None)
