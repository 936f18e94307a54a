"""Recognises the format of a column of times."""

import polars as pl

from ...features.keys import key_column
from ...features.values.numbers import numbers
from ...features.values.times import EXCEL, instants

PLAUSIBLE_SHARE = 0.95  # of a column's times, that lie between 1990 and 2100
_DATES = (
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%d %B %Y",
    "%B %d, %Y",
)
_DATES += ("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%m-%d-%Y", "%Y.%m.%d", "%Y-%m-%d", "%a, %d %b %Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p", ", %I:%M:%S %p", ", %H:%M:%S")
_CLOCKS += (" %H:%M:%S%.f %Z", " %H:%M:%S%.f %z")
_OTHERS = ("%d/%b/%Y:%H:%M:%S %z", "%a %b %d %H:%M:%S %Z %Y", "%Y%m%dT%H%M%SZ", "%Y%m%d %H:%M:%S")
_BY_DIGITS = {
    5: (EXCEL,),
    8: ("%Y%m%d", "%y%m%d%H"),
    10: ("%Y%m%d%H", "epoch_s"),
    12: ("%Y%m%d%H%M",),
    13: ("epoch_ms",),
    14: ("%Y%m%d%H%M%S",),
    16: ("epoch_us",),
    19: ("epoch_ns",),
}


def time_formats(values: pl.Series, numbers_too: bool = False) -> list[str | None]:
    """The formats that read every value as a plausible time, one for each distinct reading. None is ISO 8601."""
    values = values.drop_nulls()
    if values.is_empty() or values.dtype.is_nested():
        return []
    if isinstance(values.dtype, pl.Datetime | pl.Date):
        return [None]
    first = key_column(values.head(1))
    candidates: list[str | None] = []
    if numbers(first)[0].count():
        digits = len(first[0].partition(".")[0])
        candidates += _BY_DIGITS.get(digits, ()) if numbers_too else ()
    elif first.str.contains(r"\d.*[-/. T].*\d").any():
        candidates += [None, *_patterns_that_read(first)]
    readings: dict[str | None, pl.Series] = {}
    for pattern in candidates:
        if instants(pattern, values.head(1))[0].count():
            times = instants(pattern, values)[0]
            plausible = times.dt.year().is_between(1990, 2100).sum()
            fits = not times.null_count() and plausible >= PLAUSIBLE_SHARE * len(times)
            if fits and not any(times.equals(other) for other in readings.values()):
                readings[pattern] = times
    return list(readings)


def _patterns_that_read(text: pl.Series) -> list[str]:
    """Try all patterns on one value in a single query, which is far quicker than one by one."""
    patterns = [*(date + clock for date in _DATES for clock in _CLOCKS), *_OTHERS]
    tries = {pattern: pl.first().str.to_datetime(pattern, strict=False) for pattern in patterns}
    return [times.name for times in text.to_frame().select(**tries) if times.count()]


def time_advice(values: pl.Series, formats: list[str | None]) -> str:
    """Say why a column of times is not the model's timestamp."""
    if len(formats) == 1:
        return "a time. Name it as the timestamp to split by it"
    doubt = f"may be {' or '.join(map(str, formats))}" if formats else "is not certain"
    advice = "Add `timestamp: {column, format}` to the model by hand"
    return f'a time such as "{values.drop_nulls().first()}", whose format {doubt}. {advice}'
