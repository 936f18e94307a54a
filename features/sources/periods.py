"""Which times a source's rows may have, and the newest time in each file."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import polars as pl

from ...infra.storage import staged
from ..settings import Timestamp
from .columns import TIME, time_column
from .reading import SourceFile


@dataclass(frozen=True)
class Period:
    start: datetime | None = None
    end: datetime | None = None  # included
    excluded: tuple[tuple[datetime, datetime], ...] = ()  # from, and up to but not including

    def holds(self, times: pl.Series) -> pl.Series:
        """A row without a valid time is kept, so that it gets reported."""
        time, inside = pl.first(), pl.lit(True)
        inside &= time >= self.start if self.start else True
        inside &= time <= self.end if self.end else True
        for start, end in self.excluded:
            inside &= ~time.is_between(start, end, closed="left")
        return times.to_frame().with_columns(_inside=inside)["_inside"].fill_null(True)


def newest_time(file: SourceFile, timestamp: Timestamp, cache: Path) -> datetime | None:
    """Remembered until the file changes, so a rolling window never opens its old files again."""
    status = file.path.stat()
    state = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n"
    record = cache / hashlib.sha256(f"{file.path}{file.source.digest()}{timestamp.digest()}".encode()).hexdigest()[:32]
    if record.exists() and (text := record.read_text()).startswith(state):
        return datetime.fromisoformat(text.removeprefix(state))
    times = [frame[TIME].max() for frame in file.strictly_typed([time_column(timestamp)])]
    newest = max((time for time in times if isinstance(time, datetime)), default=None)
    if newest:
        with staged(record) as draft:
            draft.write_text(state + newest.isoformat())
    return newest
