"""Reads values as instants, which are times in UTC."""

import re

import polars as pl

from ...infra.errors import UsageError
from .keys import key_column
from .numbers import numbers
from .types import Typed
from .zones import ZONE, in_utc

INSTANT = pl.Datetime("us", "UTC")
EXCEL = "excel"
EXCEL_DAYS_TO_1970 = 25_569  # a spreadsheet's dates are days since 1899-12-30
TICKS_PER_SECOND = {"epoch_s": 1, "epoch_ms": 10**3, "epoch_us": 10**6, "epoch_ns": 10**9}

_SECONDS_PER_DAY = 86_400
_LAST_EPOCH_SECOND = 10**10  # in the year 2286. Beyond it, the unit is wrong.
_LIKELY_EPOCH_SECONDS = (10**9, 25 * 10**8)  # 2001 to 2049
_CALENDAR_SECONDS = (-62_135_596_800, 253_402_300_799)  # the years 1 to 9999, which are all that Python can hold
_ISO_FORMATS = ("%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M%#z", "%Y-%m-%d %H:%M", "%F")
# Its groups are the clock time, an offset, and the name of a zone.
_ISO_WITH_NAMED_ZONE = r"^([\d-]+[ T][\d:.]+) ?(Z|[+-]\d\d(?::?\d\d)?)? ?\[?([A-Za-z][\w/:+-]*)\]?$"


def instants(pattern: str | None, raw: pl.Series) -> Typed:
    """Read times by a strftime pattern, a unit such as "epoch_s", or else as ISO 8601. No zone means UTC.

    A missing time is a misfit, because its row cannot be split or joined.

    >>> instants(None, pl.Series(["2026-07-02 05:00 America/Los_Angeles"])).values[0].isoformat()
    '2026-07-02T12:00:00+00:00'
    """
    if isinstance(raw.dtype, pl.Datetime | pl.Date):
        values = _from_typed(raw)
    elif pattern == EXCEL:
        days = numbers(raw).values - EXCEL_DAYS_TO_1970
        values = _from_epoch((days * _SECONDS_PER_DAY).round(), ticks_per_second=1)
    elif pattern in TICKS_PER_SECOND:
        values = _from_epoch(raw, TICKS_PER_SECOND[pattern])
    elif pattern:
        values = _from_pattern(key_column(raw), pattern)
    else:
        values = _from_iso(key_column(raw))
    return Typed(values, is_misfit=values.is_null())


def optional_instants(pattern: str | None, raw: pl.Series) -> Typed:
    """Read times that may be missing."""
    values = instants(pattern, raw).values
    is_filled = raw.is_not_null() if raw.dtype.is_temporal() else key_column(raw).is_not_null()
    return Typed(values, is_misfit=values.is_null() & is_filled)


def _from_typed(raw: pl.Series) -> pl.Series:
    """Convert timestamps or dates. A database's `infinity`, stored as the type's largest number, becomes null."""
    if isinstance(raw.dtype, pl.Datetime):
        seconds = raw.to_physical() // TICKS_PER_SECOND[f"epoch_{raw.dtype.time_unit}"]
    else:
        seconds = raw.to_physical().cast(pl.Int64) * _SECONDS_PER_DAY
    return _only_where(seconds.is_between(*_CALENDAR_SECONDS), raw).cast(INSTANT)


def _from_epoch(raw: pl.Series, ticks_per_second: int) -> pl.Series:
    """Read counts since 1970. A count that must be in another unit becomes null.

    In too coarse a unit, a time lies centuries ahead. In too fine a unit, it lies in January 1970.
    """
    ticks = numbers(raw).values
    is_right_unit = ticks.abs() < float(_LAST_EPOCH_SECOND * ticks_per_second)
    for coarser in TICKS_PER_SECOND.values():
        if coarser < ticks_per_second:
            is_right_unit &= ~(ticks / coarser).is_between(*_LIKELY_EPOCH_SECONDS)
    if ticks_per_second > 10**6:  # a float cannot hold nanoseconds
        microseconds = key_column(raw).cast(pl.Int64, strict=False) // 1000
    else:
        microseconds = (ticks * (10**6 // ticks_per_second)).round()
    return _only_where(is_right_unit, microseconds).cast(pl.Int64).cast(INSTANT)


def _from_iso(text: pl.Series) -> pl.Series:
    """Read ISO 8601, which may end in the name of a zone, as BigQuery, Trino, Java and Go write it."""
    # %Y alone would also read the 24 of 24-01-02 as a year.
    text = _only_where(text.str.contains(r"^\d{4}-"), text).str.strip_suffix(" UTC")
    values = _from_plain_iso(text)
    if values.null_count() == text.null_count():
        return values
    unread = _only_where(values.is_null(), text)
    clock, offset, zone = unread.str.extract_groups(_ISO_WITH_NAMED_ZONE).struct.unnest()
    clock_times = _from_plain_iso(clock).dt.replace_time_zone(None)
    return values.fill_null(in_utc(clock_times, offset.fill_null(zone)).cast(INSTANT))


def _from_plain_iso(text: pl.Series) -> pl.Series:
    """Try each ISO 8601 pattern until every value is read."""
    text = text.str.replace("T", " ", literal=True)
    values = pl.repeat(None, len(text), dtype=INSTANT, eager=True)
    # No text fits two patterns, so starting with those that suit the first value only saves passes.
    first_value = text.drop_nulls().first() or ""
    has_offset = re.search(r":.*[Zz+-]", str(first_value)) is not None
    for pattern in sorted(_ISO_FORMATS, key=lambda pattern: pattern.endswith("z") != has_offset):
        if values.null_count() > text.null_count():
            values = values.fill_null(_parse(text, pattern))
    return values


def _from_pattern(text: pl.Series, pattern: str) -> pl.Series:
    """Read a strftime pattern as Python means it."""
    if "%Z" in pattern and not re.search(r"%[:#]*z", pattern):
        return _from_pattern_with_zone(text, pattern)
    if ",%f" in pattern:
        text = text.str.replace(r"(:\d\d),(\d)", "${1}.${2}")
    pattern = re.sub(r"[.,]%f", "%.f", pattern)  # Polars would read the 5 of "41.5" as nanoseconds
    if re.search(r"%[HI]", pattern) and "%M" not in pattern:  # Polars refuses an hour without minutes
        text = text + " 00"
        pattern = pattern + " %M"
    values = _parse(text, pattern)
    # %Y reads the 26 of 02/01/26 as that very year. The year 1 is how many databases write "always".
    return _only_where(~values.dt.year().is_between(2, 99), values)


def _from_pattern_with_zone(text: pl.Series, pattern: str) -> pl.Series:
    """Read a pattern that has %Z. Polars skips whatever stands there, so the zone is cut out and applied here."""
    before, _, after = pattern.partition("%Z")
    # The zone is found by counting words from the end. An @ then takes its place in the text and in the pattern.
    words_after_zone = len(re.findall(r"\s+\S", after))
    zone_and_rest = rf"({ZONE})([\])]?(?:\s+\S+){{{words_after_zone}}})$"
    zones = text.str.extract(zone_and_rest)
    clock_times = _from_pattern(text.str.replace(zone_and_rest, "@${2}"), f"{before}@{after}")
    return in_utc(clock_times.dt.replace_time_zone(None), zones).cast(INSTANT)


def _parse(text: pl.Series, pattern: str) -> pl.Series:
    try:
        return text.str.to_datetime(pattern, time_unit="us", strict=False).cast(INSTANT)
    except pl.exceptions.ComputeError as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise UsageError(f'The timestamp\'s `format`, "{pattern}", cannot be used. {cause}.') from None


def _only_where(is_kept: pl.Series, values: pl.Series) -> pl.Series:
    """Make the values that are not kept null."""
    return values if is_kept.all() else pl.select(pl.when(is_kept).then(values)).to_series()
