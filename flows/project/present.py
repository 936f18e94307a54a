"""The project's present, which TTLs, windows and materialization count from."""

from contextlib import suppress
from datetime import UTC, datetime

from ...features.settings import Source, Timestamp
from ...features.sources.files import list_files
from ...features.sources.periods import newest_time
from ...features.sources.reading import SourceFile
from ...infra.errors import DataRefused
from ...infra.workspace import Workspace
from .settings import Project


def present(project: Project) -> datetime:
    return frozen_present(project) or datetime.now(UTC)


def frozen_present(project: Project) -> datetime | None:
    """The present, unless that is the clock."""
    settings, newest = project.settings, []
    if settings.now != "data":
        return None if settings.now == "clock" else settings.now
    for owner in (*settings.features.values(), *settings.models.values()):
        if owner.source and owner.timestamp:
            with suppress(DataRefused):  # that source's own checks say what is wrong with it
                newest.append(newest_of(project.workspace, owner.source, owner.timestamp))
    return max(filter(None, newest), default=None)


def newest_of(workspace: Workspace, source: Source, timestamp: Timestamp) -> datetime | None:
    files, cache = list_files(source, workspace.root), workspace.folder("file-times")
    return max(filter(None, (newest_time(SourceFile(file, source), timestamp, cache) for file in files)), default=None)
