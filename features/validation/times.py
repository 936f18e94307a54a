"""Checks of when a source has rows: stray times, missing days, and the age of its newest row.

They work on a census (see `sources.periods`), which counts a source's rows by file and hour.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import polars as pl
from pydantic import Field

from ...infra.registry import Registry
from ...infra.workspace import Workspace
from ..settings import Source, Timestamp
from ..sources.file_formats.stored_file import LINE
from ..sources.periods import HOUR_US, Period, census_of_files, instant, microseconds
from ..sources.reading import SourceFile
from ..sources.snapshot import FILE
from .checks import Check
from .missing_days import DAY, MEMORY, Gap, days_between, find_gaps, find_lost_days, habitual_gaps, most_missing
from .records import CheckMemory
from .strays import Strays, find_strays

JUDGED = timedelta(days=1100)  # how far back from a source's newest day its gaps are judged
STRAY_TIMES = "stray times"
ALL_TIME = Period()

TimeRanges = Sequence[tuple[datetime, datetime]]  # each from a time, and up to but not including another


class TimeRecord(CheckMemory):
    """What is remembered of a source's times. Every model and view that reads the source alike shares it."""

    rows: dict[date, int] = Field(default_factory=dict)  # of each accepted day, also those that the source has dropped
    # The gaps that have passed. One that was accepted with `--once` has no missing days, so it excuses no other.
    gaps: list[Gap] = Field(default_factory=list)
    meant: list[str] = Field(default_factory=list)  # the names of the strays that were accepted as intended

    def meant_strays(self) -> list[str]:
        """Name the strays that were accepted earlier, and those that have just been."""
        return [*self.meant, *(name for check, name in self.waived if check == STRAY_TIMES and name)]


def times_subject(source: Source, timestamp: Timestamp) -> str:
    """Name the record of a time column. Settings that leave the column's values as they are do not change the name."""
    reading = source.model_copy(update={"window": None, "exclude": (), "max_age": None, "derive": {}})
    return f"times {reading.digest()[:16]} {timestamp.digest()[:16]}"


@dataclass
class TimeColumnChecks:
    """Makes the checks of one time column of a source. Call `accept` once the data has passed them."""

    registry: Registry
    source: Source
    timestamp: Timestamp
    files: Sequence[SourceFile]
    census: pl.DataFrame
    is_feed: bool = True  # whether rows are events that pile up, rather than entities whose rows are rewritten
    can_exclude: bool = True  # whether the source's `exclude` goes by this column
    read_since: datetime | None = None  # the files lack some or all rows of earlier days

    def __post_init__(self) -> None:
        self.subject = times_subject(self.source, self.timestamp)
        self._record = TimeRecord.load(self.registry, self.subject)
        self._next = TimeRecord(rows=self._record.rows, gaps=self._record.gaps, meant=self._record.meant_strays())

    def stray_checks(self, present: datetime | None = None, period: Period = ALL_TIME) -> list[Check]:
        """Make a failing check for each group of stray times. Early rows do no harm outside the `period`."""
        groups = find_strays(
            self.census, _clock(present), is_feed=self.is_feed, excluded=self.source.exclude, meant=self._next.meant
        )
        checks = []
        for strays in groups:
            if strays.side == "before" and period.start:
                strays = replace(strays, hours=strays.hours.filter(pl.col("newest") >= microseconds(period.start)))
            if len(strays.hours):
                checks.append(self._stray_check(strays))
        return checks

    def day_checks(self, period: Period = ALL_TIME, elsewhere: Collection[date] = ()) -> list[Check]:
        """Make a check for each gap that touches the `period`.

        The days that are `elsewhere` are in the files of another part of the split, so they are not missing.
        """
        record = self._record
        rows = rows_by_day(self.census)
        first_read = self.read_since.date() if self.read_since else None
        if first_read:
            rows = {day: count for day, count in rows.items() if day >= first_read}
        if not rows:
            return []
        excluded = (*self.source.exclude, *period.excluded)
        survey = _survey_days(rows, record, excluded, period=period, elsewhere=elsewhere, first_read=first_read)

        checks = []
        passed = list(survey.accepted)
        for gap, limit in survey.limits.items():
            check = self._gap_check("missing days", gap, limit=limit, why="which is unlike its past")
            checks.append(check)
            passed.append(replace(gap, missing=0) if record.once and record.waives(check) else gap)
        if self.is_feed:
            for gap in survey.lost:
                checks.append(self._gap_check("lost days", gap, limit=0, why="where it had some before"))

        newest = max(rows)
        self._next.rows = {day: count for day, count in survey.rows.items() if newest - day <= MEMORY}
        self._next.gaps = [gap for gap in passed if newest - gap.last <= JUDGED or gap.last >= survey.since]
        return record.unwaived(checks)

    def accept(self) -> None:
        """Remember the data's days, which the next data is then compared with."""
        if self._next != self._record:
            self._next.store(self.registry, self.subject)

    def _stray_check(self, strays: Strays) -> Check:
        first = strays.hours.sort(FILE, LINE).row(0, named=True)
        place = self.files[first[FILE]].place(first[LINE])
        day = np.datetime64(first["hour"] // 24, "D")  # it may be beyond what a `date` holds
        count = int(strays.hours["rows"].sum())
        is_in_future = strays.side == "after the clock"
        if is_in_future:
            fault = "which is in the future"
        else:
            verb = "ends" if strays.side == "after" else "starts"
            fault = f"and the rest of the source {verb} on {np.datetime64(strays.nearest, 'D')}"
        if count > 1:
            fault += f" ({count:,} rows are as far off)"
        way_out = f"`exclude: [{day}]`" if self.can_exclude else "`where`"
        explanation = (
            f'{place}: column "{self.timestamp.column}" holds a time on {day}, {fault}. '
            f"Fix the time, or leave it out with the source's {way_out}."
        )
        check = Check(STRAY_TIMES, strays.name, found=count, least=None, most=0, explanation=explanation, place=place)
        if is_in_future:  # without a subject, it cannot be accepted
            return replace(check, check="times after the clock", column=self.timestamp.column)
        return replace(check, subject=self.subject)

    def _gap_check(self, name: str, gap: Gap, *, limit: int, why: str) -> Check:
        days = str(gap.first) if gap.first == gap.last else f"{gap.first} to {gap.last}"
        explanation = (
            f"{self.source.name} lacks the rows of {days}, {why}. "
            f"Deliver them, or add `exclude: [[{gap.first}, {gap.last + DAY}]]` to the source."
        )
        return Check(
            name,
            days,
            found=gap.missing,
            least=None,
            most=limit,
            explanation=explanation,
            place=self.source.name,
            subject=self.subject,
        )


@dataclass(frozen=True)
class _DaySurvey:
    """A source's days, beside those that were accepted before."""

    rows: dict[date, int]  # of its days, and of earlier ones that are only remembered
    since: date  # gaps before this day are too old to judge
    accepted: list[Gap]  # the gaps that need no judging
    limits: dict[Gap, int]  # each gap to judge, with how many days it may lack
    lost: list[Gap]  # the runs of accepted days that are gone


def _survey_days(
    rows: dict[date, int],
    record: TimeRecord,
    excluded: TimeRanges,
    *,
    period: Period = ALL_TIME,
    elsewhere: Collection[date] = (),
    first_read: date | None = None,
) -> _DaySurvey:
    first = first_read or min(rows)
    newest = max(rows)
    horizon = newest - min(JUDGED, newest - first)
    remembered = {day: count for day, count in record.rows.items() if day < first}
    all_rows = remembered | rows

    unknown = {*elsewhere, *_days_in(excluded, first=horizon - MEMORY, last=max([newest, *record.rows]))}
    if remembered:
        unknown.update(days_between(max(remembered) + DAY, first - DAY))

    # However old its start, the gap that spans the horizon is judged.
    since = max((day for day in all_rows if day <= horizon), default=horizon)
    meant = record.meant_strays()  # the gap before late rows that were accepted is accepted with them
    gaps = [gap for gap in find_gaps(all_rows, unknown, since) if f"after {gap.first - DAY}" not in meant]

    def is_in_period(gap: Gap) -> bool:
        return period.overlaps(_midnight(gap.first), _midnight(gap.last + DAY))

    accepted = record.gaps if record.rows else habitual_gaps(gaps, newest)
    past = [*accepted, *(gap for gap in gaps if not is_in_period(gap))]
    new = [gap for gap in gaps if is_in_period(gap) and not any(known.contains(gap) for known in accepted)]
    return _DaySurvey(
        rows=all_rows,
        since=since,
        accepted=accepted,
        limits={gap: most_missing(gap, past) for gap in new},
        lost=[gap for gap in find_lost_days(record.rows, rows, unknown) if is_in_period(gap)],
    )


def gaps_refused_at_first(census: pl.DataFrame, excluded: TimeRanges) -> list[Gap]:
    """List the gaps that `day_checks` would refuse in a source that it has never seen, oldest first."""
    survey = _survey_days(rows_by_day(census), TimeRecord(), excluded)
    return [gap for gap, limit in survey.limits.items() if gap.missing > limit]


def newest_meant_time(
    workspace: Workspace, files: Sequence[SourceFile], timestamp: Timestamp, present: datetime | None = None
) -> datetime | None:
    """Give the newest time in a source's files, apart from excluded times and stray ones."""
    source = files[0].source
    clock = _clock(present)
    census = census_of_files(files, timestamp, workspace.folder("file-times"))
    groups = list(find_strays(census, clock, excluded=source.exclude))
    if any(strays.side == "after" for strays in groups):  # only then is it worth opening the registry
        meant = TimeRecord.load(Registry(workspace), times_subject(source, timestamp)).meant_strays()
        groups = list(find_strays(census, clock, excluded=source.exclude, meant=meant))
    for strays in groups:
        census = census.join(strays.hours, on=["hour", FILE], how="anti")
    return instant(census.select(pl.max("newest")).item()) if len(census) else None


def rows_by_day(census: pl.DataFrame) -> dict[date, int]:
    daily = census.group_by(day=pl.col("hour") // 24).agg(pl.col("rows").sum())
    return {instant(day * 24 * HOUR_US).date(): rows for day, rows in daily.iter_rows()}


def age_check(source: Source, timestamp: Timestamp, newest: datetime, present: datetime) -> Check:
    """Make the check that a source's newest row is no older than its `max_age`."""
    assert source.max_age
    age = (present - newest) / timedelta(hours=1)
    limit = source.max_age / timedelta(hours=1)
    explanation = (
        f"{source.name}: its newest row is {age:,.1f} hours old, and max_age is {limit:g} hours. "
        "Deliver newer rows, or raise max_age."
    )
    return Check(
        "hours since the newest row",
        timestamp.column,
        found=age,
        least=None,
        most=limit,
        explanation=explanation,
        place=source.name,
    )


def _days_in(ranges: TimeRanges, *, first: date, last: date) -> Iterator[date]:
    """Give the days from `first` to `last` that any of the ranges touches."""
    for start, end in ranges:
        last_touched = (end - timedelta(microseconds=1)).date()
        yield from days_between(max(first, start.date()), min(last, last_touched))


def _clock(present: datetime | None) -> datetime:
    """Give the time now, or the project's present if that is later."""
    now = datetime.now(UTC)
    return max(present, now) if present else now


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)
