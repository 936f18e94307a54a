"""Checks of when a source has rows: times that cannot be meant, and days that are missing."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from itertools import groupby

import numpy as np
import polars as pl
from pydantic import Field

from ...infra.registry import Registry
from ...infra.workspace import Workspace
from ..settings import Source, Timestamp
from ..sources.periods import HOUR_US, Period, census_of_files, instant, microseconds
from ..sources.reading import SourceFile
from ..sources.snapshot import FILE
from ..sources.stored_file import LINE
from .checks import Check
from .missing_days import DAY, FEWEST_LOST_ROWS, MEMORY, Gap, days_between, find_gaps, habitual_gaps, most_missing
from .records import Record
from .strays import Strays, find_strays

JUDGED = timedelta(days=1100)  # back from a source's newest day
STRAY_TIMES = "stray times"
ALL_TIME = Period()


class TimeRecord(Record):
    """Every model and view that reads a source alike shares this."""

    rows: dict[date, int] = Field(default_factory=dict)  # of each accepted day, also before the source's first
    # Those that have passed. One that was accepted once has no missing days, so it excuses no other.
    gaps: list[Gap] = Field(default_factory=list)
    meant: list[str] = Field(default_factory=list)  # the names of accepted strays

    def meant_strays(self) -> list[str]:
        return [*self.meant, *(name for check, name in self.waived if check == STRAY_TIMES and name)]


def times_subject(source: Source, timestamp: Timestamp) -> str:
    reading = source.model_copy(update={"window": None, "exclude": (), "max_age": None, "derive": {}})
    return f"times {reading.digest()[:16]} {timestamp.digest()[:16]}"


@dataclass
class Times:
    """Judges one time column of a source, from its census."""

    registry: Registry
    source: Source
    timestamp: Timestamp
    files: Sequence[SourceFile]
    census: pl.DataFrame
    is_feed: bool = True  # of events, and not a table whose rows are rewritten
    can_exclude: bool = True  # whether the source's `exclude` goes by this column
    read_since: datetime | None = None  # the files lack some or all rows of earlier days

    def __post_init__(self) -> None:
        self.subject = times_subject(self.source, self.timestamp)
        self._record = TimeRecord.load(self.registry, self.subject)
        self._next = self._record.model_copy(update={"waived": [], "once": False, "meant": self._record.meant_strays()})

    def stray_checks(self, present: datetime | None = None, period: Period = ALL_TIME) -> list[Check]:
        """Early rows do no harm outside the `period`'s window."""
        found = find_strays(
            self.census, _clock(present), is_feed=self.is_feed, excluded=self.source.exclude, meant=self._next.meant
        )
        checks = []
        for strays in found:
            if strays.side == "before" and period.start:
                strays = replace(strays, hours=strays.hours.filter(pl.col("newest") >= microseconds(period.start)))
            if len(strays.hours):
                checks.append(self._stray_check(strays))
        return checks

    def day_checks(self, period: Period = ALL_TIME, elsewhere: Collection[date] = ()) -> list[Check]:
        """Judge the days that the `period` touches. Those `elsewhere` are in the files of another part of the split."""
        record = self._record
        rows = rows_by_day(self.census)
        if self.read_since:
            rows = {day: count for day, count in rows.items() if day >= self.read_since.date()}
        if not rows:
            return []
        first = self.read_since.date() if self.read_since else min(rows)
        newest = max(rows)
        since = newest - min(JUDGED, newest - first)
        before = {day: count for day, count in record.rows.items() if day < first}
        unknown = {*elsewhere, *_excluded_days(self.source, period, since - MEMORY, max([newest, *record.rows]))}
        if before:
            unknown.update(days_between(max(before) + DAY, first - DAY))

        def matters(gap: Gap) -> bool:
            return period.overlaps(_midnight(gap.first), _midnight(gap.last + DAY))

        # However old its start, the gap before the judged days is one of them.
        since = max((day for day in before | rows if day <= since), default=since)
        gaps = list(find_gaps(before | rows, unknown, since))
        gaps = [gap for gap in gaps if f"after {gap.first - DAY}" not in self._next.meant]
        accepted = record.gaps if record.rows else habitual_gaps(gaps, newest)
        past = [*accepted, *(gap for gap in gaps if not matters(gap))]
        checks, passed = [], []
        for gap in filter(matters, gaps):
            if not any(known.holds(gap) for known in accepted):
                check = self._gap_check(gap, most_missing(gap, past), "missing days", "which is unlike its past")
                checks.append(check)
                passed.append(replace(gap, missing=0) if record.once and record.waives(check) else gap)
        if self.is_feed:
            for gap in filter(matters, _vanished(record.rows, rows, unknown)):
                checks.append(self._gap_check(gap, 0, "lost days", "where it had some before"))

        remembered = {day: count for day, count in (before | rows).items() if newest - day <= MEMORY}
        self._next.rows = remembered
        self._next.gaps = [gap for gap in (*accepted, *passed) if newest - gap.last <= JUDGED or gap.last >= since]
        return record.unwaived(checks)

    def accept(self) -> None:
        """Once the data has passed, its days are what the next is held to."""
        if self._next != self._record:
            self._next.store(self.registry, self.subject)

    def _stray_check(self, strays: Strays) -> Check:
        first = strays.hours.sort(FILE, LINE).row(0, named=True)
        place = self.files[first[FILE]].place(first[LINE])
        day = np.datetime64(first["hour"] // 24, "D")
        count = int(strays.hours["rows"].sum())
        if strays.side == "after the clock":
            fault = "which is in the future"
        else:
            end = "ends" if strays.side == "after" else "starts"
            fault = f"and the rest of the source {end} on {np.datetime64(strays.nearest, 'D')}"
        others = f" ({count:,} rows are as far off)" if count > 1 else ""
        way_out = f"`exclude: [{day}]`" if self.can_exclude else "`where`"
        explanation = (
            f'{place}: column "{self.timestamp.column}" holds a time on {day}, {fault}{others}. '
            f"Fix the time, or leave it out with the source's {way_out}."
        )
        if strays.side == "after the clock":
            return Check("times after the clock", self.timestamp.column, count, None, 0, explanation, place)
        return Check(STRAY_TIMES, strays.name, count, None, 0, explanation, place, self.subject)

    def _gap_check(self, gap: Gap, most: int, name: str, why: str) -> Check:
        days = str(gap.first) if gap.first == gap.last else f"{gap.first} to {gap.last}"
        explanation = (
            f"{self.source.name} lacks the rows of {days}, {why}. "
            f"Deliver them, or add `exclude: [[{gap.first}, {gap.last + DAY}]]` to the source."
        )
        return Check(name, days, gap.missing, None, most, explanation, self.source.name, self.subject)


def newest_meant_time(
    workspace: Workspace, files: Sequence[SourceFile], timestamp: Timestamp, present: datetime | None = None
) -> datetime | None:
    """Give the newest time in a source's files, less excluded times and those that cannot be meant."""
    source = files[0].source
    now = _clock(present)
    census = census_of_files(files, timestamp, workspace.folder("file-times"))
    strays = list(find_strays(census, now, excluded=source.exclude))
    if any(found.side == "after" for found in strays):
        meant = TimeRecord.load(Registry(workspace), times_subject(source, timestamp)).meant_strays()
        strays = list(find_strays(census, now, excluded=source.exclude, meant=meant))
    for found in strays:
        census = census.join(found.hours, on=["hour", FILE], how="anti")
    return instant(census.select(pl.max("newest")).item()) if len(census) else None


def rows_by_day(census: pl.DataFrame) -> dict[date, int]:
    daily = census.group_by(day=pl.col("hour") // 24).agg(pl.col("rows").sum())
    return {instant(day * 24 * HOUR_US).date(): rows for day, rows in daily.iter_rows()}


def age_check(source: Source, timestamp: Timestamp, newest: datetime, present: datetime) -> Check:
    assert source.max_age
    age = (present - newest) / timedelta(hours=1)
    limit = source.max_age / timedelta(hours=1)
    explanation = (
        f"{source.name}: its newest row is {age:,.1f} hours old, and max_age is {limit:g} hours. "
        "Deliver newer rows, or raise max_age."
    )
    return Check("hours since the newest row", timestamp.column, age, None, limit, explanation, source.name)


def _vanished(accepted: dict[date, int], rows: dict[date, int], unknown: Collection[date]) -> Iterator[Gap]:
    """Give the runs of accepted days that are gone. A source may drop its oldest, or be replaced as a whole."""
    if not accepted.keys() & rows.keys():
        return
    first = min(rows)
    later = sorted(day for day in accepted if day > first and day not in unknown)
    for is_there, run in groupby(later, key=lambda day: day in rows):
        days = list(run)
        if not is_there and sum(accepted[day] for day in days) >= FEWEST_LOST_ROWS:
            yield Gap(days[0], days[-1], len(days))


def _excluded_days(source: Source, period: Period, first: date, last: date) -> Iterator[date]:
    for start, end in (*source.exclude, *period.excluded):
        yield from days_between(max(first, start.date()), min(last, (end - timedelta(microseconds=1)).date()))


def _clock(present: datetime | None) -> datetime:
    """A project's present stands in for the clock if it is later."""
    return max(filter(None, (present, datetime.now(UTC))))


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)
