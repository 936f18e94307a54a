"""Recognises times and numbers that are not written the standard way."""

import polars as pl

from ...features.keys import key_column
from ...features.settings.spelling import NumberMarks
from ...features.sources.columns import EXCEL, instants, numbers
from ...features.sources.number_marks import is_written_as
from ...infra.errors import DataRefused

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
_DATES += ("%d/%m/%y", "%m/%d/%y", "%d-%b-%y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_BY_DIGITS = {5: (EXCEL,), 8: ("%Y%m%d", "%y%m%d%H"), 10: ("%Y%m%d%H", "epoch_s"), 13: ("epoch_ms",), 16: ("epoch_us",)}


def time_formats(values: pl.Series, numbers_too: bool = False) -> list[str | None]:
    """The formats that read every value as a plausible time, one for each distinct reading. None is ISO 8601."""
    values = values.drop_nulls()
    if values.dtype.is_temporal():
        return [None]
    candidates: list[str | None] = [None, *(date + clock for date in _DATES for clock in _CLOCKS)]
    if numbers(values.head(1))[0].count():
        digits = len(key_column(values)[0].partition(".")[0])
        candidates = list(_BY_DIGITS.get(digits, ())) if numbers_too else []
    elif not key_column(values.head(1)).str.contains(r"\d.*[-/. ].*\d").any():
        return []
    readings: dict[str | None, pl.Series] = {}
    for pattern in candidates:
        if instants(pattern, values.head(1))[0].count():
            times = instants(pattern, values)[0]
            plausible = times.dt.year().is_between(1990, 2100).fill_null(False).all()
            if plausible and not any(times.equals(other) for other in readings.values()):
                readings[pattern] = times
    return list(readings)


def number_marks(values: pl.Series, place: str) -> NumberMarks | None:
    """Say how a column writes its numbers, unless they are plain. Refuses numbers whose meaning is not certain."""
    if values.dtype != pl.String or not len(
        text := values.drop_nulls().str.strip_chars().replace("", None).drop_nulls()
    ):
        return None
    grouped = is_written_as("1,234.5", text).all()
    decimal = is_written_as("1.234,5", text).all()
    longest = text[text.str.len_chars().arg_max() or 0]
    example = f'{place}: column "{values.name}" holds values such as "{longest}"'
    if is_written_as("1 234,5", text).all() and text.str.contains(r"\s").any():
        return "1 234,5"
    if text.str.contains(",").any() and (grouped or decimal):
        if grouped and decimal:
            raise DataRefused(
                f"{example}, where the comma may mark decimals or thousands. Save plain numbers, or --drop it."
            )
        return "1,234.5" if grouped else "1.234,5"
    with_unit = text.str.contains(r"^([$€£¥] ?-?[\d.,]+|-?[\d,]*[\d.,]\d ?([%$€£¥]|\p{L}{1,3}))$")
    if with_unit.all() and text.str.contains(r"\d[.,]\d|[%$€£¥]").any():
        raise DataRefused(f"{example}, a number with a unit. Save plain numbers, or --drop it.")
    return None
