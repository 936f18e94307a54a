"""Which times a source's rows may have (a `Period`), and which they do have (a census)."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import polars as pl

from ...infra.errors import DataRefused
from ...infra.storage import staged
from ..settings import LabelLog, Table, Timestamp, View
from .columns import TIME, time_column
from .file_formats.stored_file import LINE
from .places.unloads import is_unload
from .reading import SourceFile
from .snapshot import FILE

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
HOUR_US = 3_600_000_000  # an hour in microseconds

# A little inside the years 1 to 9999, so that days can still be added and subtracted.
_EARLIEST = timedelta(days=-718_000)
_LATEST = timedelta(days=2_900_000)

# A census has a row for each hour of each file: the hour's number since 1970, its rows, the newest of their times in
# microseconds, and the position of the first of them. Numbers also hold the times that no `datetime` can.
_FILE_CENSUS = {"hour": pl.Int64, "rows": pl.Int64, "newest": pl.Int64, LINE: pl.Int64}
_CENSUS = _FILE_CENSUS | {FILE: pl.Int64}


@dataclass(frozen=True)
class Period:
    """A span of time, less some excluded ranges. An end that is None is open."""

    start: datetime | None = None  # included
    end: datetime | None = None  # included
    excluded: tuple[tuple[datetime, datetime], ...] = ()  # from, and up to but not including

    def holds(self, times: pl.Series) -> pl.Series:
        """Mark the times in this period. A row without a valid time counts as inside, so that it gets reported."""
        time = pl.first()
        is_inside = pl.lit(True)
        if self.start:
            is_inside &= time >= self.start
        if self.end:
            is_inside &= time <= self.end
        for start, end in self.excluded:
            is_inside &= ~time.is_between(start, end, closed="left")
        return times.to_frame().with_columns(_inside=is_inside)["_inside"].fill_null(True)

    def excludes_some_of(self, day: date) -> bool:
        """Say whether an excluded range covers any part of a day."""
        return any(start.date() <= day <= (end - timedelta(microseconds=1)).date() for start, end in self.excluded)

    def overlaps(self, start: datetime, end: datetime) -> bool:
        """Say whether some of a span lies between this period's ends."""
        return (self.start is None or end > self.start) and (self.end is None or start <= self.end)


def excluded_times(owner: Table | View) -> tuple[tuple[datetime, datetime], ...]:
    """Give a source's own exclusions, and the times of the rows whose label could be in what its log excludes."""
    excluded = owner.source.exclude if owner.source else ()
    if isinstance(owner, Table) and isinstance(owner.label, LabelLog):
        excluded += tuple((start - owner.label.within, end) for start, end in owner.label.source.exclude)
    return excluded


def microseconds(time: datetime) -> int:
    """Give a time as microseconds since 1970, as a census has it."""
    return (time - EPOCH) // timedelta(microseconds=1)


def instant(microseconds: int) -> datetime:
    """Give the time that is so many microseconds from 1970, or the nearest one that Python can hold."""
    return EPOCH + min(max(timedelta(microseconds=microseconds), _EARLIEST), _LATEST)


def census_of_rows(rows: pl.LazyFrame, column: str = TIME) -> pl.DataFrame:
    """Count a snapshot's rows by file and hour."""
    time = pl.col(column).to_physical()
    hours = rows.drop_nulls(column).group_by(FILE, hour=time // HOUR_US)
    census = hours.agg(pl.col(LINE).min(), rows=pl.len(), newest=time.max())
    return census.select(*_CENSUS).cast(pl.Int64).collect()


def census_of_files(files: Sequence[SourceFile], timestamp: Timestamp, cache: Path) -> pl.DataFrame:
    """Count the rows that are not excluded, by file and hour."""
    hours = [[*hour, index] for index, file in enumerate(files) for hour in _cached_hours(file, timestamp, cache)]
    return pl.DataFrame(hours, _CENSUS, orient="row")


def newest_time(file: SourceFile, timestamp: Timestamp, cache: Path) -> datetime | None:
    """Give the time of a file's newest row that is not excluded, or None if it has none."""
    times = [newest for _, _, newest, _ in _cached_hours(file, timestamp, cache)]
    return instant(max(times)) if times else None


def _cached_hours(file: SourceFile, timestamp: Timestamp, cache: Path) -> list[Sequence[int]]:
    """Give a file's census, which is kept until the file changes. So a rolling window never opens old files again."""
    settings_digest = file.source.model_copy(update={"window": None, "max_age": None}).digest()
    entry_name = hashlib.sha256(f"{file.path}{settings_digest}{timestamp.digest()}".encode()).hexdigest()[:32]
    folder = file.path.parent if is_unload(file.path) else cache  # an unload's entry is removed with it
    entry = folder / entry_name

    status = file.path.stat()
    first_line = f"hours {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n"
    cached_text = entry.read_text() if entry.exists() else ""
    if cached_text.startswith(first_line):
        return json.loads(cached_text.removeprefix(first_line))

    hours = _count_hours(file, timestamp)
    with staged(entry) as draft:
        draft.write_text(first_line + json.dumps(hours))
    return hours


def _count_hours(file: SourceFile, timestamp: Timestamp) -> list[Sequence[int]]:
    """Read a file's times, and give the rows of its `_FILE_CENSUS`."""
    hours: list[Sequence[int]] = []
    for batch in file.typed([time_column(timestamp)], keep=Period(excluded=file.source.exclude).holds):
        if batch.misfits:
            raise DataRefused(file.explain(batch.misfits[0]))
        rows = batch.frame.lazy().with_columns(pl.lit(0).alias(FILE))
        hours += census_of_rows(rows).select(*_FILE_CENSUS).rows()
    return hours
