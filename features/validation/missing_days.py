"""Finds the days that a feed lacks, and that its own past does not explain."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise
from statistics import median

from dateutil.easter import easter

DAY = timedelta(days=1)
MEMORY = timedelta(days=400)  # for which a gap excuses others like it, so that a yearly one does
NEARBY = timedelta(weeks=8)  # on each side of a gap, for which days of the week have rows
RECENT = timedelta(weeks=1)
FEWEST_DAYS = 3  # with rows before a gap, for it to be judged
FEWEST_LOST_ROWS = 15  # fewer may be absent by chance
THIN = 0.05  # of the usual rows: a day with fewer has not arrived, and these are stragglers from its neighbours
QUIET = 0.2  # of the usual rows: a day of the week with fewer may well have none
LIKE = 1.25  # times as long as a past gap
HABIT = 3  # gaps, which on a first look show that a feed has them


@dataclass(frozen=True)
class Gap:
    first: date
    last: date
    missing: int  # of its days, those on which the feed would have had rows
    tolerated: int = 0  # as many as its own surroundings explain

    def holds(self, other: Gap) -> bool:
        return self.first <= other.first and other.last <= self.last


def days_between(first: date, last: date) -> list[date]:
    """List the days of a range, with both its ends."""
    return [first + offset * DAY for offset in range((last - first).days + 1)]


def find_gaps(rows: dict[date, int], unknown: Collection[date], since: date) -> Iterator[Gap]:
    """Give the gaps from `since` on in which rows were to be expected. Nothing is expected of `unknown` days."""
    days = _arrived_days(rows)
    for index in range(max(FEWEST_DAYS, bisect_left(days, since) + 1), len(days)):
        first = days[index - 1] + DAY
        last = days[index] - DAY
        if first > last:
            continue
        recent = sorted(rows[day] for day in days[:index][-28:])
        usual_rows = recent[len(recent) // 4]  # on a slow day
        absent = [day for day in days_between(first, last) if day not in unknown]
        if len(absent) * usual_rows < FEWEST_LOST_ROWS:
            continue
        nearby = days[bisect_left(days, first - NEARBY) : bisect_left(days, last + NEARBY)]
        by_weekday = _usual_rows_by_weekday({day: rows[day] for day in nearby})
        quiet = {weekday for weekday, usual in by_weekday.items() if usual < QUIET * median(by_weekday.values())}
        closed = _closed_weekdays(nearby, unknown, first) | quiet
        # A feed that closes each week follows a working calendar, which has holidays too.
        missing = [day for day in absent if not closed or _is_working_day(day, closed)]
        if sum(min(usual_rows, by_weekday.get(day.weekday(), usual_rows)) for day in missing) >= FEWEST_LOST_ROWS:
            tolerated = 1 if closed and _closes_on_holidays(days, unknown, closed, last) else 0
            latest_spacings = [(later - earlier).days - 1 for earlier, later in pairwise(days[:index][-FEWEST_DAYS:])]
            if min(latest_spacings) >= 7:  # its rhythm is slower than the week's
                tolerated = max(latest_spacings)
            yield Gap(first, last, len(missing), tolerated)


def habitual_gaps(gaps: Sequence[Gap], newest: date) -> list[Gap]:
    """Give the gaps that count as the past of a feed which is seen for the first time."""
    older = [gap for gap in gaps if gap.last < newest - RECENT]
    return older if len(older) >= HABIT else []


def most_missing(gap: Gap, past: Sequence[Gap]) -> int:
    """Say how many days a gap may lack, and still be like those of the past."""
    lengths = [other.missing for other in past if abs(gap.first - other.last) <= MEMORY]
    return int(LIKE * max([gap.tolerated, *lengths]))


def _arrived_days(rows: dict[date, int]) -> list[date]:
    """The newest day may still be filling, so any row counts there."""
    days = sorted(rows)
    arrived = days[:1]
    for day in days[1:]:
        if day == days[-1] or rows[day] >= THIN * median(rows[earlier] for earlier in arrived[-7:]):
            arrived.append(day)
    return arrived


def _closed_weekdays(days: Sequence[date], unknown: Collection[date], gap_start: date) -> set[int]:
    """Name the days of the week that mostly have no rows, apart from in this gap and in those of a week or more."""
    balance = [0] * 7
    for day in days:
        balance[day.weekday()] += 1
    for earlier, later in pairwise(days):
        if earlier + DAY != gap_start and (later - earlier).days <= 7:
            for day in days_between(earlier + DAY, later - DAY):
                if day not in unknown:
                    balance[day.weekday()] -= 1
    return {weekday for weekday in range(7) if balance[weekday] < 0}


def _usual_rows_by_weekday(rows: dict[date, int]) -> dict[int, float]:
    by_weekday = {weekday: [rows[day] for day in rows if day.weekday() == weekday] for weekday in range(7)}
    return {weekday: median(own) for weekday, own in by_weekday.items() if len(own) > 1}


def _closes_on_holidays(days: Sequence[date], unknown: Collection[date], closed: set[int], until: date) -> bool:
    arrived = set(days)
    holidays = filter(_is_holiday, days_between(max(days[0], until - MEMORY), until))
    return any(day not in arrived and day not in unknown and day.weekday() not in closed for day in holidays)


def _is_working_day(day: date, closed: set[int]) -> bool:
    return day.weekday() not in closed and not _is_holiday(day)


def _is_holiday(day: date) -> bool:
    """The turn of the year, and Good Friday to Easter Monday. Others are learnt from the feed."""
    at_year_end = (day.month, day.day) >= (12, 24) or (day.month, day.day) <= (1, 2)
    return at_year_end or -2 <= (day - easter(day.year)).days <= 1
