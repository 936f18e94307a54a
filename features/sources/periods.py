"""Which times a source's rows may have, and which they do have."""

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
from .places.unloads import is_unload
from .reading import SourceFile
from .snapshot import FILE
from .stored_file import LINE

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
HOUR_US = 3_600_000_000

# A census has a row for each hour of each file: the hour's number since 1970, its rows, the newest of their times in
# microseconds, and the position of the first of them. Numbers also hold the times that no `datetime` can.
_FILE_CENSUS = {"hour": pl.Int64, "rows": pl.Int64, "newest": pl.Int64, LINE: pl.Int64}
_CENSUS = _FILE_CENSUS | {FILE: pl.Int64}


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

    def excludes_some_of(self, day: date) -> bool:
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
    return (time - EPOCH) // timedelta(microseconds=1)


def instant(microseconds: int) -> datetime:
    """Give a time, or the nearest one that Python can hold and count from."""
    least, most = timedelta(days=-718_000), timedelta(days=2_900_000)
    return EPOCH + min(max(timedelta(microseconds=microseconds), least), most)


def census_of_rows(rows: pl.LazyFrame, column: str = TIME) -> pl.DataFrame:
    """Count a snapshot's rows by file and hour."""
    time = pl.col(column).to_physical()
    hours = rows.drop_nulls(column).group_by(FILE, hour=time // HOUR_US)
    return hours.agg(pl.col(LINE).min(), rows=pl.len(), newest=time.max()).select(*_CENSUS).cast(pl.Int64).collect()


def census_of_files(files: Sequence[SourceFile], timestamp: Timestamp, cache: Path) -> pl.DataFrame:
    """Count the rows that are not excluded, by file and hour."""
    hours = [[*hour, index] for index, file in enumerate(files) for hour in _hours_of(file, timestamp, cache)]
    return pl.DataFrame(hours, _CENSUS, orient="row")


def newest_time(file: SourceFile, timestamp: Timestamp, cache: Path) -> datetime | None:
    times = [newest for _, _, newest, _ in _hours_of(file, timestamp, cache)]
    return instant(max(times)) if times else None


def _hours_of(file: SourceFile, timestamp: Timestamp, cache: Path) -> list[Sequence[int]]:
    """Remembered until the file changes, so a rolling window never opens its old files again."""
    status = file.path.stat()
    state = f"hours {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n"
    reading = file.source.model_copy(update={"window": None, "max_age": None}).digest()
    folder = file.path.parent if is_unload(file.path) else cache  # an unload's record is removed with it
    record = folder / hashlib.sha256(f"{file.path}{reading}{timestamp.digest()}".encode()).hexdigest()[:32]
    if record.exists() and (text := record.read_text()).startswith(state):
        return json.loads(text.removeprefix(state))
    hours: list[Sequence[int]] = []
    for frame, misfits, _ in file.typed([time_column(timestamp)], Period(excluded=file.source.exclude).holds):
        if misfits:
            raise DataRefused(misfits[0].explain(file.place(misfits[0].row)))
        hours += census_of_rows(frame.lazy().with_columns(pl.lit(0).alias(FILE))).select(*_FILE_CENSUS).rows()
    with staged(record) as draft:
        draft.write_text(state + json.dumps(hours))
    return hours
