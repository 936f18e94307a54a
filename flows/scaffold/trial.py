"""Reads every row as a draft says, to find what `validate` would refuse and the sample did not show."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time

import polars as pl

from ...features.sources.columns import Column
from ...features.sources.periods import HOUR_US, census_of_rows, instant, microseconds
from ...features.sources.reading import SourceFile
from ...features.sources.snapshot import FILE
from ...features.validation.missing_days import DAY, days_between, find_gaps, habitual_gaps, most_missing
from ...features.validation.strays import FEW, find_strays
from ...features.validation.times import JUDGED, rows_by_day

Range = tuple[datetime, datetime]  # from, and up to but not including


@dataclass
class Trial:
    """Each entry is under a column's name."""

    faults: dict[str, str] = field(default_factory=dict)  # the first value that does not fit, with its place
    censuses: dict[str, pl.DataFrame] = field(default_factory=dict)  # of the columns of times


def try_columns(files: Sequence[SourceFile], columns: Sequence[Column], times: Sequence[Column] = ()) -> Trial:
    """Type all rows. No two of the columns may have one target."""
    trial = Trial()
    censuses: dict[str, list[pl.DataFrame]] = {column.name: [] for column in times}
    for index, file in enumerate(files):
        for frame, misfits, _ in file.typed([*columns, *times]):
            for misfit in misfits:
                if misfit.column.name not in trial.faults:
                    trial.faults[misfit.column.name] = misfit.explain(file.place(misfit.row))
            rows = frame.lazy().with_columns(pl.lit(index).alias(FILE))
            for column in times:
                censuses[column.name].append(census_of_rows(rows, column.target))
    trial.censuses = {name: pl.concat(parts) for name, parts in censuses.items() if parts}
    return trial


def ranges_to_exclude(census: pl.DataFrame) -> list[Range] | None:
    """Give the days with stray times, and the missing days. None means that these are not the times of a feed."""
    excluded: list[Range] = []
    kept = census
    while found := _stray_days(kept, excluded) or _missing_days(kept, excluded):
        first, last = found
        excluded.append((_midnight(first), _midnight(last + DAY)))
        rest = _without(kept, first, last)
        is_stuck = len(rest) == len(kept) and excluded[-1] in excluded[:-1]
        if is_stuck or rest["rows"].sum() < (1 - FEW) * int(census["rows"].sum()):
            return None
        kept = rest
    return sorted(excluded)


def has_times_of_day(census: pl.DataFrame) -> bool:
    """Say whether some of the times are not at midnight, as those of a column of dates are."""
    return (census["newest"] % (24 * HOUR_US) != 0).any()


def newest_time(census: pl.DataFrame, excluded: Sequence[Range]) -> datetime:
    for start, end in excluded:
        census = _without(census, start.date(), end.date() - DAY)
    return instant(census.select(pl.max("newest")).item())


def _stray_days(census: pl.DataFrame, excluded: list[Range]) -> tuple[date, date] | None:
    for strays in find_strays(census, datetime.now(UTC), excluded=excluded):
        days = rows_by_day(strays.hours)
        return min(days), max(days)
    return None


def _missing_days(census: pl.DataFrame, excluded: list[Range]) -> tuple[date, date] | None:
    """Give the first gap that a source's first check refuses."""
    rows = rows_by_day(census)
    oldest, newest = min(rows), max(rows)
    since = max(day for day in rows if day == oldest or newest - day >= JUDGED)
    spans = [(max(start.date(), oldest), min(end.date() - DAY, newest)) for start, end in excluded]
    gaps = list(find_gaps(rows, {day for span in spans for day in days_between(*span)}, since))
    habitual = habitual_gaps(gaps, newest)
    for gap in gaps:
        if gap not in habitual and gap.missing > most_missing(gap, habitual):
            return gap.first, gap.last
    return None


def _without(census: pl.DataFrame, first: date, last: date) -> pl.DataFrame:
    start, end = (microseconds(_midnight(day)) // HOUR_US for day in (first, last + DAY))
    return census.filter(~pl.col("hour").is_between(start, end, closed="left"))


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)
