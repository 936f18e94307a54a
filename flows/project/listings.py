"""Lists a project's sources, so that a database, a table or S3 hands over little more than a model's `window`."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from ...features.settings import LabelLog, Source, Table, Timestamp
from ...features.sources.periods import newest_time
from ...features.sources.places.listing import list_source
from ...features.sources.places.reads import Listing
from ...features.sources.places.window import Window
from ...features.sources.reading import SourceFile
from .settings import Project


def list_rows(project: Project, source: Source, timestamp: Timestamp | None, start: datetime | None = None) -> Listing:
    """List a model's or a view's source. If it has a window, that begins at `start`, or else where the present says."""
    if not (source.window and timestamp):
        return list_source(source, project.workspace.root)
    now = project.settings.now
    if not start and now != "data":
        start = (this_hour() if now == "clock" else now) - source.window
    return _list_window(project, source, timestamp, source.window, start)


def list_events(project: Project, table: Table, log: LabelLog, start: datetime | None) -> Listing:
    """List a model's label log. Events before the `start` of its window label no row, unless the split names files."""
    if not (start and table.source.window) or table.split.names_files:
        return list_source(log.source, project.workspace.root)
    return _list_window(project, log.source, log.timestamp, table.source.window, start)


def this_hour() -> datetime:
    """Give the clock's time as a window counts from it."""
    return datetime.now(UTC).replace(minute=0, second=0, microsecond=0)


def _list_window(
    project: Project, source: Source, timestamp: Timestamp, length: timedelta, start: datetime | None
) -> Listing:
    def newest_in(path: Path) -> datetime | None:
        return newest_time(SourceFile(path, source), timestamp, project.workspace.folder("file-times"))

    window = Window(source=source, timestamp=timestamp, length=length, start=start, newest_in=newest_in)
    return list_source(source, project.workspace.root, window)
