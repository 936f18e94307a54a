"""Finds the days that a feed lacks, and that its own past does not explain."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby, pairwise
from statistics import median

from dateutil.easter import easter

DAY = timedelta(days=1)
MEMORY = timedelta(days=400)  # how long a gap excuses others like it. It is over a year, so that a yearly one does.
NEARBY = timedelta(weeks=8)  # the days on each side of a gap that show which weekdays have rows
RECENT = timedelta(weeks=1)  # a gap this near the newest day is never taken for a habit
MIN_DAYS_BEFORE = 3  # days with rows before a gap, for it to be judged
MIN_LOST_ROWS = 15  # fewer may be absent by chance
STRAGGLER_SHARE = 0.05  # of the usual rows. A day with fewer has not arrived: these spilt over from its neighbours.
QUIET_SHARE = 0.2  # of the usual rows. A weekday that has fewer may well have none.
LIKE_PAST_FACTOR = 1.25  # how many times as long as a past gap a new one may be
MIN_HABITUAL = 3  # gaps that show, on a first look, that a feed is in the habit of having them

RowsByDay = Mapping[date, int]


@dataclass(frozen=True)
class Gap:
    """A run of days without rows, both ends included."""

    first: date
    last: date
    missing: int  # on how many of these days the feed would have had rows
    tolerated: int = 0  # how many missing days the feed's rhythm or holidays explain

    def contains(self, other: Gap) -> bool:
        return self.first <= other.first and other.last <= self.last


def days_between(first: date, last: date) -> list[date]:
    """List the days of a range, with both its ends."""
    return [first + offset * DAY for offset in range((last - first).days + 1)]


def find_gaps(rows: RowsByDay, unknown: Collection[date], since: date) -> Iterator[Gap]:
    """Give the gaps from `since` on in which rows were to be expected. Nothing is expected of `unknown` days."""
    days = _arrived_days(rows)
    for index in range(max(MIN_DAYS_BEFORE, bisect_left(days, since) + 1), len(days)):
        if days[index] - days[index - 1] > DAY:
            gap = _gap_before(index, days, rows, unknown)
            if gap:
                yield gap


def find_lost_days(accepted: RowsByDay, rows: RowsByDay, unknown: Collection[date]) -> Iterator[Gap]:
    """Give the runs of accepted days that are gone. A source may drop its oldest, or be replaced as a whole."""
    if not accepted.keys() & rows.keys():
        return
    oldest = min(rows)
    expected = sorted(day for day in accepted if day > oldest and day not in unknown)
    for is_present, run in groupby(expected, key=lambda day: day in rows):
        days = list(run)
        if not is_present and sum(accepted[day] for day in days) >= MIN_LOST_ROWS:
            yield Gap(days[0], days[-1], missing=len(days))


def habitual_gaps(gaps: Sequence[Gap], newest: date) -> list[Gap]:
    """Give the gaps that count as the past of a feed which is seen for the first time."""
    older = [gap for gap in gaps if gap.last < newest - RECENT]
    return older if len(older) >= MIN_HABITUAL else []


def most_missing(gap: Gap, past: Sequence[Gap]) -> int:
    """Say how many days a gap may lack, and still be like those of the past."""
    lengths = [other.missing for other in past if abs(gap.first - other.last) <= MEMORY]
    return int(LIKE_PAST_FACTOR * max([gap.tolerated, *lengths]))


def _gap_before(index: int, days: Sequence[date], rows: RowsByDay, unknown: Collection[date]) -> Gap | None:
    """Describe the gap that `days[index]` ends, or give None if too few rows were to be expected in it."""
    earlier_days = days[:index]
    first = earlier_days[-1] + DAY
    last = days[index] - DAY
    recent_rows = sorted(rows[day] for day in earlier_days[-28:])
    slow_day_rows = recent_rows[len(recent_rows) // 4]  # the lower quartile of the last four weeks
    absent = [day for day in days_between(first, last) if day not in unknown]
    if len(absent) * slow_day_rows < MIN_LOST_ROWS:
        return None

    nearby = days[bisect_left(days, first - NEARBY) : bisect_left(days, last + NEARBY)]
    weekday_rows = _usual_rows_by_weekday({day: rows[day] for day in nearby})
    closed = _closed_weekdays(nearby, unknown, first) | _quiet_weekdays(weekday_rows)
    # A feed that closes each week follows a working calendar, which has holidays too.
    missing = [day for day in absent if not closed or _is_working_day(day, closed)]
    lost_rows = sum(min(slow_day_rows, weekday_rows.get(day.weekday(), slow_day_rows)) for day in missing)
    if lost_rows < MIN_LOST_ROWS:
        return None

    latest_pauses = [(later - earlier).days - 1 for earlier, later in pairwise(earlier_days[-MIN_DAYS_BEFORE:])]
    if min(latest_pauses) >= 7:  # the feed's rhythm is slower than the week's
        tolerated = max(latest_pauses)
    elif closed and _closes_on_holidays(days, unknown, closed, last):
        tolerated = 1  # which may be a holiday that is not known here
    else:
        tolerated = 0
    return Gap(first, last, missing=len(missing), tolerated=tolerated)


def _arrived_days(rows: RowsByDay) -> list[date]:
    """List the days that have more than stragglers. The newest may still be filling, so any row counts there."""
    days = sorted(rows)
    arrived = days[:1]
    for day in days[1:]:
        usual_rows = median(rows[earlier] for earlier in arrived[-7:])
        if day == days[-1] or rows[day] >= STRAGGLER_SHARE * usual_rows:
            arrived.append(day)
    return arrived


def _closed_weekdays(days: Sequence[date], unknown: Collection[date], gap_start: date) -> set[int]:
    """Name the days of the week that mostly have no rows, apart from in this gap and in those of a week or more."""
    balance = [0] * 7  # by weekday, the days with rows less those without
    for day in days:
        balance[day.weekday()] += 1
    for earlier, later in pairwise(days):
        if earlier + DAY != gap_start and (later - earlier).days <= 7:
            for day in days_between(earlier + DAY, later - DAY):
                if day not in unknown:
                    balance[day.weekday()] -= 1
    return {weekday for weekday in range(7) if balance[weekday] < 0}


def _quiet_weekdays(weekday_rows: Mapping[int, float]) -> set[int]:
    return {weekday for weekday, usual in weekday_rows.items() if usual < QUIET_SHARE * median(weekday_rows.values())}


def _usual_rows_by_weekday(rows: RowsByDay) -> dict[int, float]:
    """Give the median rows of each weekday that occurs more than once."""
    by_weekday = {weekday: [rows[day] for day in rows if day.weekday() == weekday] for weekday in range(7)}
    return {weekday: median(counts) for weekday, counts in by_weekday.items() if len(counts) > 1}


def _closes_on_holidays(days: Sequence[date], unknown: Collection[date], closed: set[int], until: date) -> bool:
    arrived = set(days)
    holidays = filter(_is_holiday, days_between(max(days[0], until - MEMORY), until))
    return any(day not in arrived and day not in unknown and day.weekday() not in closed for day in holidays)


def _is_working_day(day: date, closed: set[int]) -> bool:
    return day.weekday() not in closed and not _is_holiday(day)


def _is_holiday(day: date) -> bool:
    """Know only the turn of the year, and Good Friday to Easter Monday. Others are learnt from the feed."""
    at_year_end = (day.month, day.day) >= (12, 24) or (day.month, day.day) <= (1, 2)
    return at_year_end or -2 <= (day - easter(day.year)).days <= 1
