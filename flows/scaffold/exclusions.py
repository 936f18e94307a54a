"""Finds the days that a source's `exclude` must list for its times to pass the data checks."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time

import polars as pl

from ...features.settings.source import TimeRange
from ...features.sources.periods import HOUR_US, instant, microseconds
from ...features.validation.missing_days import DAY
from ...features.validation.strays import FEW, find_strays
from ...features.validation.times import gaps_refused_at_first, rows_by_day


def ranges_to_exclude(census: pl.DataFrame) -> list[TimeRange] | None:
    """Give the days with stray times, and the missing days. None means that these are not the times of a feed.

    Excluding one range changes what the checks make of the rest, so the ranges are found one at a time.
    """
    fewest_rows = (1 - FEW) * int(census["rows"].sum())
    excluded: list[TimeRange] = []
    kept = census
    while days := _first_stray_days(kept, excluded) or _first_missing_days(kept, excluded):
        first_day, last_day = days
        time_range = (_midnight(first_day), _midnight(last_day + DAY))
        rest = _without(kept, time_range)
        is_stuck = len(rest) == len(kept) and time_range in excluded
        if is_stuck or rest["rows"].sum() < fewest_rows:
            return None
        excluded.append(time_range)
        kept = rest
    return sorted(excluded)


def newest_time(census: pl.DataFrame, excluded: Sequence[TimeRange]) -> datetime:
    """Give the time of the newest row that is not excluded."""
    for time_range in excluded:
        census = _without(census, time_range)
    return instant(census.select(pl.max("newest")).item())


def _first_stray_days(census: pl.DataFrame, excluded: list[TimeRange]) -> tuple[date, date] | None:
    """Give the first and the last day of a group of rows that lie in the future, or far from the rest."""
    for strays in find_strays(census, datetime.now(UTC), excluded=excluded):
        days = rows_by_day(strays.hours)
        return min(days), max(days)
    return None


def _first_missing_days(census: pl.DataFrame, excluded: list[TimeRange]) -> tuple[date, date] | None:
    """Give the first and the last day of the oldest gap that a source's first check would refuse."""
    gaps = gaps_refused_at_first(census, excluded)
    return (gaps[0].first, gaps[0].last) if gaps else None


def _without(census: pl.DataFrame, time_range: TimeRange) -> pl.DataFrame:
    start_hour, end_hour = (microseconds(edge) // HOUR_US for edge in time_range)
    return census.filter(~pl.col("hour").is_between(start_hour, end_hour, closed="left"))


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)
