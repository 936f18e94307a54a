"""The project's present, which TTLs, windows and materialization count from.

With `now: data` it is the newest time in data that has passed its checks. Each view has its last accepted copy for
that, and each model a note in the registry.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from ...features.settings import Source, Timestamp
from ...features.sources.periods import EPOCH
from ...features.sources.places.errors import SourceUnavailable
from ...features.sources.reading import SourceFile
from ...features.store.snapshots import ensure_snapshot, newest_in_view
from ...features.validation.times import newest_meant_time
from ...infra.errors import DataRefused
from ...infra.registry import Registry
from ...infra.registry.notes import CHECKED_NEWEST
from .listings import list_rows
from .settings import Project


def present(project: Project) -> datetime:
    """Give the present, once every view has taken in what new data passes its checks."""
    if project.settings.now == "data":
        for name, view in project.settings.features.items():
            if view.source and view.timestamp:
                with suppress(DataRefused, SourceUnavailable):  # whoever needs that view is told what is wrong with it
                    ensure_snapshot(project.workspace, name, view, fresh=True)
    return frozen_present(project) or datetime.now(UTC)


def present_of_run(project: Project, model: str) -> datetime:
    """Give the present as it will be if the model's data passes its checks."""
    return frozen_present(project, checking=model) or datetime.now(UTC)


def frozen_present(project: Project, checking: str | None = None) -> datetime | None:
    """Give the present, unless that is the clock.

    For the model whose data a run is `checking`, it is the present as it will be if that data passes.
    """
    settings = project.settings
    if settings.now != "data":
        return None if settings.now == "clock" else settings.now
    times = _newest_accepted(project, apart_from=checking)
    if checking:
        times += _newest_unchecked(project, checking)
    newest = max((time for time in times if time), default=None)
    return min(newest, datetime.now(UTC)) if newest else None


def present_apart_from_data(project: Project) -> datetime | None:
    """Give the present, unless the data decides it."""
    now = project.settings.now
    if now == "clock":
        return datetime.now(UTC)
    return None if now == "data" else now


def newest_of(project: Project, source: Source, timestamp: Timestamp) -> datetime | None:
    """Give the newest time in a model's or a view's source as it now is."""
    listing = list_rows(project, source, timestamp)
    newest = newest_in(project, source, timestamp, listing.files)
    if not newest and listing.since:  # `where` may have dropped all the recent rows
        whole_source = list_rows(project, source, timestamp, start=EPOCH)
        newest = newest_in(project, source, timestamp, whole_source.files)
    return newest


def newest_in(project: Project, source: Source, timestamp: Timestamp, paths: Sequence[Path]) -> datetime | None:
    """Give the newest time in some of a source's files, less excluded times and those that cannot be meant."""
    files = [SourceFile(path, source) for path in paths]
    return newest_meant_time(project.workspace, files, timestamp, present_apart_from_data(project))


def checked_newest(project: Project, registry: Registry, model: str) -> datetime | None:
    """Give the newest time that a model's source had when it last passed its checks."""
    if not project.settings.models[model].timestamp:
        return None
    return CHECKED_NEWEST.about(model).read(registry)


def record_checked_newest(registry: Registry, model: str, newest: datetime) -> None:
    """Record the newest time in a model's source, which has just passed its checks."""
    CHECKED_NEWEST.about(model).write(registry, newest)


def _newest_accepted(project: Project, *, apart_from: str | None) -> list[datetime | None]:
    """List the newest time that has passed the checks in each model and view, apart from one model and its views."""
    settings = project.settings
    registry = Registry(project.workspace)
    skipped_views = project.views_of(apart_from) if apart_from else {}
    times = [checked_newest(project, registry, model) for model in settings.models if model != apart_from]
    for name, view in settings.features.items():
        if name not in skipped_views:
            times.append(newest_in_view(project.workspace, name, view))
    return times


def _newest_unchecked(project: Project, model: str) -> list[datetime | None]:
    """List the newest time in the sources of a model and of its views, as they now are."""
    times = []
    for section in (project.settings.models[model], *project.views_of(model).values()):
        if section.source and section.timestamp:
            with suppress(DataRefused):  # that source's own checks say what is wrong with it
                times.append(newest_of(project, section.source, section.timestamp))
    return times
