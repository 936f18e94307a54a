"""Recognises the format of a column of times."""

import polars as pl

from ...features.values.keys import key_column
from ...features.values.numbers import numbers
from ...features.values.times import EXCEL, instants

_PLAUSIBLE_YEARS = (1990, 2100)
_PLAUSIBLE_SHARE = 0.95  # of a column's times, that must lie in those years

# Each date is tried with each clock.
_DATES = (
    "%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d.%m.%Y", "%d-%m-%Y",
    "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y",
    "%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y",
    "%m-%d-%Y", "%Y.%m.%d", "%Y-%m-%d", "%a, %d %b %Y",
)  # fmt: skip
_CLOCKS = (
    "", " %H:%M", " %H:%M:%S", " %H:%M:%S%.f",
    " %I:%M %p", " %I:%M:%S %p", ", %I:%M:%S %p", ", %H:%M:%S",
    " %H:%M:%S%.f %Z", " %H:%M:%S%.f %z",
)  # fmt: skip
_OTHER_PATTERNS = ("%d/%b/%Y:%H:%M:%S %z", "%a %b %d %H:%M:%S %Z %Y", "%Y%m%dT%H%M%SZ", "%Y%m%d %H:%M:%S")
# What a number may be, by how many digits it has before any point.
_FORMATS_BY_DIGITS = {
    5: (EXCEL,),
    8: ("%Y%m%d", "%y%m%d%H"),
    10: ("%Y%m%d%H", "epoch_s"),
    12: ("%Y%m%d%H%M",),
    13: ("epoch_ms",),
    14: ("%Y%m%d%H%M%S",),
    16: ("epoch_us",),
    19: ("epoch_ns",),
}


def time_formats(values: pl.Series, *, numbers_too: bool = False) -> list[str | None]:
    """List the formats that read every value as a plausible time, one for each distinct result. None is ISO 8601.

    Numbers, such as seconds since 1970, are tried only with `numbers_too`.

    >>> time_formats(pl.Series(["01/02/2026", "01/03/2026"]))
    ['%d/%m/%Y', '%m/%d/%Y']
    """
    values = values.drop_nulls()
    if values.is_empty() or values.dtype.is_nested():
        return []
    if isinstance(values.dtype, pl.Datetime | pl.Date):
        return [None]

    times_by_format: dict[str | None, pl.Series] = {}
    for pattern in _candidate_formats(key_column(values.head(1)), numbers_too=numbers_too):
        if not instants(pattern, values.head(1)).values.count():  # which saves reading the whole column
            continue
        times = instants(pattern, values).values
        plausible = times.dt.year().is_between(*_PLAUSIBLE_YEARS).sum()
        fits = not times.null_count() and plausible >= _PLAUSIBLE_SHARE * len(times)
        if fits and not any(times.equals(earlier) for earlier in times_by_format.values()):
            times_by_format[pattern] = times
    return list(times_by_format)


def _candidate_formats(first: pl.Series, *, numbers_too: bool) -> list[str | None]:
    """List the formats that are worth trying, from the text of a column's first value."""
    if numbers(first).values.count():
        digits = len(first[0].partition(".")[0])
        return list(_FORMATS_BY_DIGITS.get(digits, ())) if numbers_too else []
    if first.str.contains(r"\d.*[-/. T].*\d").any():
        return [None, *_patterns_that_read(first)]
    return []


def _patterns_that_read(text: pl.Series) -> list[str]:
    """Try all patterns on one value in a single query, which is far quicker than one by one."""
    patterns = [*(date + clock for date in _DATES for clock in _CLOCKS), *_OTHER_PATTERNS]
    tries = {pattern: pl.first().str.to_datetime(pattern, strict=False) for pattern in patterns}
    return [times.name for times in text.to_frame().select(**tries) if times.count()]
