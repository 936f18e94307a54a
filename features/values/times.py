"""Values as instants."""

import re

import polars as pl

from ...infra.errors import UsageError
from ..keys import key_column
from .numbers import numbers
from .types import Typed
from .zones import ZONE, in_utc

INSTANT = pl.Datetime("us", "UTC")
EXCEL = "excel"
EXCEL_DAYS_TO_1970 = 25_569  # a spreadsheet's dates are days since 1899-12-30
TICKS_PER_SECOND = {"epoch_s": 1, "epoch_ms": 10**3, "epoch_us": 10**6, "epoch_ns": 10**9}

_LAST_EPOCH_SECOND = 10**10  # in the year 2286. Beyond it, the unit is wrong.
_LIKELY_EPOCH_SECONDS = (10**9, 25 * 10**8)  # 2001 to 2049
_CALENDAR_SECONDS = (-62_135_596_800, 253_402_300_799)  # the years 1 to 9999, which are all that Python can hold
_ISO_FORMATS = ("%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M%#z", "%Y-%m-%d %H:%M", "%F")
_ISO_WITH_NAMED_ZONE = r"^([\d-]+[ T][\d:.]+) ?(Z|[+-]\d\d(?::?\d\d)?)? ?\[?([A-Za-z][\w/:+-]*)\]?$"


def instants(pattern: str | None, raw: pl.Series) -> Typed:
    """Read times, in which no zone means UTC. A missing time does not fit: its row cannot be split or joined."""
    if isinstance(raw.dtype, pl.Datetime | pl.Date):
        values = _from_typed(raw)
    elif pattern == EXCEL:
        values = _from_epoch(((numbers(raw)[0] - EXCEL_DAYS_TO_1970) * 86_400).round(), 1)
    elif pattern in TICKS_PER_SECOND:
        values = _from_epoch(raw, TICKS_PER_SECOND[pattern])
    elif pattern:
        values = _from_pattern(key_column(raw), pattern)
    else:
        values = _from_iso(key_column(raw))
    return Typed(values, values.is_null())


def optional_instants(pattern: str | None, raw: pl.Series) -> Typed:
    """Read times that may be missing."""
    values, _ = instants(pattern, raw)
    is_filled = raw.is_not_null() if raw.dtype.is_temporal() else key_column(raw).is_not_null()
    return Typed(values, values.is_null() & is_filled)


def _from_typed(raw: pl.Series) -> pl.Series:
    """A database's `infinity` is stored as the largest number that the type holds, and is no time."""
    if isinstance(raw.dtype, pl.Datetime):
        seconds = raw.to_physical() // TICKS_PER_SECOND[f"epoch_{raw.dtype.time_unit}"]
    else:
        seconds = raw.to_physical().cast(pl.Int64) * 86_400
    return _only_where(seconds.is_between(*_CALENDAR_SECONDS), raw).cast(INSTANT)


def _from_epoch(raw: pl.Series, ticks_per_second: int) -> pl.Series:
    """A number is no time if it lies in January 1970, and would be a likely time in a coarser unit."""
    ticks = numbers(raw)[0]
    is_meant = ticks.abs() < float(_LAST_EPOCH_SECOND * ticks_per_second)
    for coarser in TICKS_PER_SECOND.values():
        if coarser < ticks_per_second:
            is_meant &= ~(ticks / coarser).is_between(*_LIKELY_EPOCH_SECONDS)
    if ticks_per_second > 10**6:  # a float cannot hold nanoseconds
        microseconds = key_column(raw).cast(pl.Int64, strict=False) // 1000
    else:
        microseconds = (ticks * (10**6 // ticks_per_second)).round()
    return _only_where(is_meant, microseconds).cast(pl.Int64).cast(INSTANT)


def _from_iso(text: pl.Series) -> pl.Series:
    """Read ISO 8601, which may end in the name of a zone, as BigQuery, Trino, Java and Go write it."""
    # %Y alone would also read the 24 of 24-01-02 as a year.
    text = _only_where(text.str.contains(r"^\d{4}-"), text).str.strip_suffix(" UTC")
    values = _from_plain_iso(text)
    if values.null_count() == text.null_count():
        return values
    clock, offset, zone = _only_where(values.is_null(), text).str.extract_groups(_ISO_WITH_NAMED_ZONE).struct.unnest()
    clock_times = _from_plain_iso(clock).dt.replace_time_zone(None)
    return values.fill_null(in_utc(clock_times, offset.fill_null(zone)).cast(INSTANT))


def _from_plain_iso(text: pl.Series) -> pl.Series:
    text = text.str.replace("T", " ", literal=True)
    values = pl.repeat(None, len(text), dtype=INSTANT, eager=True)
    # No text fits two patterns, so their order changes only how many passes are needed.
    has_offset = re.search(r":.*[Zz+-]", next(iter(text.drop_nulls().head(1)), "")) is not None
    for pattern in sorted(_ISO_FORMATS, key=lambda pattern: pattern.endswith("z") != has_offset):
        if values.null_count() > text.null_count():
            values = values.fill_null(_parsed(text, pattern))
    return values


def _from_pattern(text: pl.Series, pattern: str) -> pl.Series:
    """Read a strftime pattern as Python means it."""
    if "%Z" in pattern and not re.search(r"%[:#]*z", pattern):
        return _from_pattern_with_zone(text, pattern)
    if ",%f" in pattern:
        text = text.str.replace(r"(:\d\d),(\d)", "${1}.${2}")
    pattern = re.sub(r"[.,]%f", "%.f", pattern)  # Polars would read the 5 of "41.5" as nanoseconds
    if re.search(r"%[HI]", pattern) and "%M" not in pattern:  # Polars refuses an hour without minutes
        text, pattern = text + " 00", pattern + " %M"
    values = _parsed(text, pattern)
    # %Y reads the 26 of 02/01/26 as that very year. The year 1 is how many databases write "always".
    return _only_where(~values.dt.year().is_between(2, 99), values)


def _from_pattern_with_zone(text: pl.Series, pattern: str) -> pl.Series:
    """Polars skips whatever stands at %Z, so the zone is cut out and applied here."""
    before, _, after = pattern.partition("%Z")
    later_words = len(re.findall(r"\s+\S", after))
    place = rf"({ZONE})([\])]?(?:\s+\S+){{{later_words}}})$"
    clock_times = _from_pattern(text.str.replace(place, "@${2}"), f"{before}@{after}")
    return in_utc(clock_times.dt.replace_time_zone(None), text.str.extract(place)).cast(INSTANT)


def _parsed(text: pl.Series, pattern: str) -> pl.Series:
    try:
        return text.str.to_datetime(pattern, time_unit="us", strict=False).cast(INSTANT)
    except pl.exceptions.ComputeError as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise UsageError(f'The timestamp\'s `format`, "{pattern}", cannot be used. {cause}.') from None


def _only_where(is_kept: pl.Series, values: pl.Series) -> pl.Series:
    return values if is_kept.all() else pl.select(pl.when(is_kept).then(values)).to_series()
