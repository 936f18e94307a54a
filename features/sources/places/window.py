"""Turns a model's `window` into a bound that a database or a table can apply, so that older rows stay there.

The bound only saves work. It is always early, and the window itself is applied to the rows that come.
"""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl

from ....infra.errors import DataRefused
from ...settings import Source, Timestamp
from ...values.times import EXCEL, EXCEL_DAYS_TO_1970, TICKS_PER_SECOND, instants
from ...values.types import roles_of

ZONE_MARGIN = timedelta(days=1)  # a stored time may be in any zone
_HISTORY_BEFORE_A_PAUSE = timedelta(days=7)  # of rows, by which the checks know a stray after the pause
_SORTABLE_DAY = re.compile(r"%F|%Y([-/.]?)%m\1%d")
_SORTABLE_DIGITS = re.compile(r"%Y%m%d(%H(%M(%S)?)?)?")


@dataclass(frozen=True)
class Bound:
    """The least value that is needed of a stored column. Rows in which that column is null are needed too."""

    column: str
    least: Any


@dataclass(frozen=True)
class Window:
    """The span of time from which a source's rows are needed."""

    source: Source
    timestamp: Timestamp
    length: timedelta
    start: datetime | None  # None while it depends on the source's newest row, as with `now: data`
    newest_in: Callable[[Path], datetime | None]  # reads the newest time in one of the source's files

    def stored_column(self, names: Collection[str]) -> str | None:
        """Name the stored column that holds the time, unless a formula makes it."""
        column = self.timestamp.column
        if column in self.source.derive:
            return None
        candidates = [old for old, new in self.source.rename.items() if new == column]
        if column not in self.source.rename:
            candidates.insert(0, column)
        return next((name for name in candidates if name in names), None)

    def first_needed(self, newest_before: Callable[[datetime], datetime | None]) -> datetime | None:
        """Give the time from which rows are needed, or None if all are.

        A window that counts from the newest row also needs the rows before it, which show if that row is a stray.
        """
        if self.start:
            return self.start
        newest = newest_before(datetime.now(UTC))
        for excluded_from, excluded_until in sorted(self.source.exclude, reverse=True):
            if newest and excluded_from <= newest < excluded_until:
                newest = newest_before(excluded_from)
        if not newest:
            return None
        start = newest - self.length
        last_before = newest_before(start)
        if last_before and start - last_before > 2 * ZONE_MARGIN:
            return last_before - _HISTORY_BEFORE_A_PAUSE
        return last_before

    def lower_bound(self, first_needed: datetime, python_type: type) -> Any:
        """Give a stored value that no needed row lies below."""
        day = (first_needed - ZONE_MARGIN).replace(hour=0, minute=0, second=0, microsecond=0)
        return self.as_stored(day, python_type)

    def as_stored(self, time: datetime, python_type: type) -> Any:
        """Write a time as a column of this Python type does, or give None if its values do not sort by time."""
        pattern = self.timestamp.format
        if issubclass(python_type, datetime):
            return time.replace(tzinfo=None)
        if issubclass(python_type, date):
            return time.date()
        if issubclass(python_type, str):
            day = _SORTABLE_DAY.match(pattern or "%F")
            return time.strftime(day[0]) if day else None
        if not pattern or not issubclass(python_type, int | float | Decimal):
            return None
        if pattern in TICKS_PER_SECOND:
            return int(time.timestamp()) * TICKS_PER_SECOND[pattern]
        if pattern == EXCEL:
            return (time.date() - date(1970, 1, 1)).days + EXCEL_DAYS_TO_1970
        return int(time.strftime(pattern)) if _SORTABLE_DIGITS.fullmatch(pattern) else None

    def times_of(self, stored: Sequence[Any]) -> list[datetime]:
        """Read stored values as the source's rows are read, and leave out those that are no times."""
        values: list[Any] = [
            str(value) if isinstance(value, Decimal) else value for value in stored if value is not None
        ]
        if not values:
            return []
        if isinstance(values[0], datetime):
            return [value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC) for value in values]
        raw = pl.Series(values)
        if "time" not in roles_of(raw.dtype):
            return []
        return instants(self.timestamp.format, raw).values.drop_nulls().to_list()


def empty_window(source_name: str, start: datetime) -> DataRefused:
    """Make the refusal for a source that has no row since `start`."""
    return DataRefused(f"{source_name} has no row in its window, since {start:%F %T}. For old data, set `now: data`.")
