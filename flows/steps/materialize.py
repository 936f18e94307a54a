"""Puts every view that is or may be served into the online store."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import polars as pl

from ...features.settings import View
from ...features.sources.columns import TIME
from ...features.sources.places.errors import SourceUnavailable
from ...features.sources.places.reads import read_once
from ...features.store.online import OnlineRows, online_address, view_id
from ...features.store.snapshots import ensure_snapshot, scan_view, snapshot_path, view_age_checks
from ...features.store.view_checks import record_results, refuse_view
from ...features.validation.checks import Check
from ...features.validation.entities import expiry_checks
from ...features.validation.records import CheckMemory
from ...infra import progress
from ...infra.errors import AdloomError, DataRefused
from ...infra.registry import Registry
from ...infra.registry.alerts import close_alerts
from ...infra.registry.locks import MATERIALIZING
from ...infra.registry.records import MaterializedView
from ...trainers.manifest import manifest_of
from ..monitoring.alerting import announce
from ..project.present import frozen_present, present_apart_from_data
from ..project.settings import Project
from .advance import advance_present, refuse_stray_times


@read_once()
def materialize(
    project: Project, needed: dict[str, View] | None = None, only: str | None = None
) -> list[MaterializedView]:
    """Refresh and publish the views that are or may be served, or `only` one of them.

    Bad data in a `needed` view (by default, any of the project's) is refused. Other views keep their last good copy.
    """
    workspace = project.workspace
    registry = Registry(workspace)
    declared = project.settings.features
    is_for_whole_project = needed is None
    needed = declared if needed is None else needed
    candidates = [*declared.items(), *needed.items(), *served_views(project, registry)]
    views = list({view_id(name, view): (name, view) for name, view in candidates if only in (None, name)}.values())
    if not views:
        return []
    with progress.step("Online features") as step, registry.locks.hold(MATERIALIZING):
        from ...features.store.repository import Repository

        for name, view in views:
            is_needed = needed.get(name) == view
            with _tolerated(f'View "{name}" is not online.', unless=is_needed):
                ensure_snapshot(workspace, name, view, fresh=is_needed, present=present_apart_from_data(project))
        if is_for_whole_project:
            refuse_stray_times(project, registry)
        advance_present(project, registry)
        now = datetime.now(UTC)
        frozen_at = frozen_present(project)
        views = [view for view in views if snapshot_path(workspace, *view).exists()]
        publishable = []
        for name, view in views:
            is_needed = needed.get(name) == view
            with _tolerated(f'View "{name}" is stale.', unless=is_needed):
                _judge(registry, name, view, view_age_checks(workspace, name, view, frozen_at or now))
            with _tolerated(f'View "{name}" stays online as it was.', unless=is_needed):
                _judge_expiry(project, registry, name, view, frozen_at)
                publishable.append((name, view))
        entities = Repository(workspace, registry).materialize(publishable, frozen_at, now, list(declared.items()))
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


@contextmanager
def _tolerated(consequence: str, *, unless: bool) -> Iterator[None]:
    try:
        yield
    except (DataRefused, SourceUnavailable) as error:
        if unless:
            raise
        progress.say(f"{consequence} {error}", "yellow")


def _judge_expiry(project: Project, registry: Registry, name: str, view: View, frozen_at: datetime | None) -> None:
    """Refuse a present at which most of the view's online entities would have no features.

    From one time of the clock to the next there is nothing to refuse, as online rows then expire by themselves.
    """
    was_frozen = any(other.as_of != other.materialized_at for other in registry.views().values())
    if not view.timestamp or not (frozen_at or was_frozen):
        return
    identity = view_id(name, view)
    online = OnlineRows(online_address(project.workspace), registry.identity)
    then = online.as_of(identity)
    present = frozen_at or datetime.now(UTC)
    if then is None or then == present:
        return
    subject = f"expiry of view {identity}"
    rows = scan_view(project.workspace, name, view)
    checks = expiry_checks(subject, view, rows, online=online.count(identity), then=then, present=present)
    waivers = CheckMemory.load(registry, subject)
    _judge(registry, name, view, waivers.unwaived(checks))
    if waivers.waived:
        CheckMemory().store(registry, subject)


def _judge(registry: Registry, name: str, view: View, checks: list[Check]) -> None:
    if not checks:
        return
    from ...features.validation.expectations import judge

    results = judge(checks)
    if any(result.check.subject for result in results if not result.passed):
        record_results(registry, name, view, results)
    refuse_view(name, results)


def _described(
    project: Project, name: str, view: View, as_of: datetime, now: datetime, online: int
) -> MaterializedView:
    definition = view.model_dump(mode="json")
    if view.feast:
        return MaterializedView(name, definition, as_of, now, online)
    rows = scan_view(project.workspace, name, view).drop_nulls(view.entity)
    known, newest = rows.select(pl.struct(view.entity).n_unique(), pl.col(TIME).max()).collect().row(0)
    coverage = online / max(known, 1)
    return MaterializedView(name, definition, as_of, now, online, coverage, newest if view.timestamp else None)


def served_views(project: Project, registry: Registry) -> list[tuple[str, View]]:
    """List the views as champions and their rollback targets define them, which the project file may no longer do."""
    views = []
    for model, aliases in registry.aliases().items():
        for number in aliases.served:
            with suppress(AdloomError):  # a damaged bundle cannot be served either
                views += manifest_of(project.workspace, registry.version(model, number)).recipe.views.items()
    return views


@read_once()
def refresh(project: Project, name: str) -> None:
    """Refresh one view, on its schedule. Refused data raises an alert, and the last accepted copy is used."""
    registry = Registry(project.workspace)
    subject = f"view {name}"
    try:
        materialize(project, needed={name: project.settings.features[name]}, only=name)
        close_alerts(registry, subject, ["refused"])
    except DataRefused as error:
        lines = str(error).splitlines()
        way_out = [line for line in lines[1:] if "adloom accept" in line]
        message = " ".join([lines[0], "It keeps its last accepted data.", *way_out])
        announce(project, registry, subject, "refused", message)
        materialize(project, needed={}, only=name)
