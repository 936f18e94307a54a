"""Cron expressions, in the dialect of Debian's cron.

Prefect reads steps, ranges and the two day fields differently, so it is never given what the user wrote. It gets each
field as a plain list of values, which has only one reading.
"""

import calendar
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from cronsim import CronSim, CronSimError

_SHORTHANDS = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
_MINUTES = range(60)
_HOURS = range(24)
_DAYS = range(1, 32)
_MONTHS = range(1, 13)
_WEEKDAYS = range(7)  # from Sunday
_MONTH_NAMES = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAY_NAMES = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_FEBRUARY = 2
_LEAP_YEAR = 2000


@dataclass(frozen=True)
class Cron:
    """One expression, written out for each of the two libraries that follow it."""

    for_cronsim: str
    for_prefect: tuple[str, ...]  # together, they give each time once
    either_day: bool  # whether a date needs only one of the two day fields, or both

    def clock_times_after(self, time: datetime) -> Iterator[datetime]:
        """Give the times that a wall clock shows at each run. Neither they nor `time` have a zone."""
        return CronSim(self.for_cronsim, time)


@cache
def read_cron(expression: str) -> Cron:
    """Read an expression, or raise a `ValueError` that says what is wrong with it.

    >>> read_cron("0 22-1 * * SAT-SUN").for_prefect
    ('0 0,1,22,23 * * 0,6',)
    """
    text = expression.strip().upper()
    fields = _SHORTHANDS.get(text, text).split()
    if len(fields) != 5:  # dialects disagree on where a sixth field goes
        shorthands = ", ".join(_SHORTHANDS).lower()
        raise ValueError(f"It needs five fields, or one of {shorthands}. For a short period, write {{every: 30s}}.")
    minute, hour, day, month, weekday = fields
    unwrapped = [
        _unwrap(minute, _MINUTES),
        _unwrap(hour, _HOURS),
        _unwrap(day, _DAYS),
        _unwrap(month, _MONTHS, _MONTH_NAMES),
        _unwrap(weekday, _WEEKDAYS, _WEEKDAY_NAMES),
    ]
    for_cronsim = " ".join(unwrapped)
    try:
        parsed = CronSim(for_cronsim, datetime(_LEAP_YEAR, 1, 1))
    except CronSimError as error:
        raise ValueError(f"{error}.") from None
    if next(parsed, None) is None:
        raise ValueError("No date is ever like that.")
    clock = f"{_listed(parsed.minutes, _MINUTES)} {_listed(parsed.hours, _HOURS)}"
    for_prefect = tuple(f"{clock} {dates}" for dates in _date_fields(parsed))
    return Cron(for_cronsim=for_cronsim, for_prefect=for_prefect, either_day=not parsed.day_and)


def _unwrap(field: str, values: range, names: tuple[str, ...] = ()) -> str:
    """Write out each range that runs past the field's end, such as SAT-SUN or 22-2, since cronsim refuses those."""
    numbers = dict(zip(names, values, strict=False))

    def number(word: str) -> int:
        return int(word) if word.isdecimal() else numbers.get(word, -1)

    def unwrapped(term: str) -> str:
        match = re.fullmatch(r"(\w+)-(\w+)(?:/([1-9]\d*))?", term, re.ASCII)
        if not match:
            return term
        first = number(match[1])
        last = number(match[2])
        is_sunday = values is _WEEKDAYS and first == 7  # which is also 0
        if first <= last or last not in values or not (first in values or is_sunday):
            return term  # an ordinary range, or a wrong one that cronsim will name
        chosen = [*range(first, values.stop), *range(values.start, last + 1)]
        return ",".join(map(str, chosen[:: int(match[3] or 1)]))

    return ",".join(unwrapped(term) for term in field.split(","))


def _date_fields(parsed: CronSim) -> list[str]:
    """Write the last three fields for Prefect, once for each schedule that it needs."""
    if CronSim.LAST_WEEKDAY in parsed.days:
        raise ValueError("Prefect cannot follow LW. Use L for the month's last day, or 5L for its last Friday.")
    months = _listed(parsed.months, _MONTHS)
    every_day = parsed.days >= set(_DAYS)
    numbered = sorted(weekday for weekday in parsed.weekdays if isinstance(weekday, tuple))
    plain = {weekday % 7 for weekday in parsed.weekdays if isinstance(weekday, int)}
    every_weekday = plain == set(_WEEKDAYS)
    if not parsed.day_and and (every_day or every_weekday):
        return [f"* {months} *"]
    if numbered and not every_weekday:
        if plain or not every_day:
            raise ValueError("Prefect cannot follow a weekday with # or L beside other days. Set the others to *.")
        terms = [f"L{day % 7}" if which == CronSim.LAST else f"{day % 7}#{which}" for day, which in numbered]
        return [f"* {months} {','.join(terms)}"]
    weekdays = _listed(plain, _WEEKDAYS)
    if every_day:
        return [f"* {months} {weekdays}"]
    # On its way to a day that February lacks, Prefect steps over the days around the month's end.
    groups = [parsed.months]
    if parsed.days & {29, 30, 31} and parsed.days & {1, 2, CronSim.LAST}:
        groups = [parsed.months - {_FEBRUARY}, parsed.months & {_FEBRUARY}]
    return [f"{_days_in(group, parsed.days)} {_listed(group, _MONTHS)} {weekdays}" for group in groups if group]


def _days_in(months: set[int], days: set[int]) -> str:
    """List the days that these months have. Prefect gives up on a schedule that has none, whatever its weekdays."""
    longest = max(calendar.monthrange(_LEAP_YEAR, month)[1] for month in months)
    if CronSim.LAST in days:
        return ",".join([*(str(day) for day in range(1, longest) if day in days), "L"])
    return ",".join(str(day) for day in range(1, longest + 1) if day in days) or "*"


def _listed(chosen: Collection[int], values: range) -> str:
    return "*" if len(chosen) == len(values) else ",".join(map(str, sorted(chosen)))
