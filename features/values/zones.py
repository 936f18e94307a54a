"""Applies the time zones that text names, such as `UTC`, `PDT`, `GMT+2` and `America/Los_Angeles`."""

import re
from datetime import timedelta
from functools import cache
from zoneinfo import available_timezones

import polars as pl

# A name, a name with an offset, or an offset alone.
ZONE = r"[A-Za-z]+(?:/[\w+-]+)*(?:[+-]\d\d?(?::?\d\d)?)?|[+-]\d\d(?::?\d\d)?"
_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(\d\d?):?(\d\d)?")

# Abbreviations by their hours east of UTC. CST, IST, BST, AST and others stand for several zones, and so are absent.
_ABBREVIATIONS = {
    -10: ["HST"],
    -9: ["AKST"],
    -8: ["PST", "AKDT"],
    -7: ["PDT", "MST"],
    -6: ["MDT"],
    -5: ["EST", "CDT"],
    -4: ["EDT"],
    -3: ["BRT"],
    0: ["UTC", "GMT", "UT", "Z", "WET"],
    1: ["CET", "WEST"],
    2: ["CEST", "EET", "SAST"],
    3: ["EEST", "MSK"],
    8: ["HKT", "SGT", "AWST"],
    9: ["JST", "KST"],
    10: ["AEST"],
    11: ["AEDT"],
    12: ["NZST"],
    13: ["NZDT"],
}
_HOURS_EAST = {name: hours for hours, names in _ABBREVIATIONS.items() for name in names}


def in_utc(clock_times: pl.Series, zones: pl.Series) -> pl.Series:
    """Give the UTC time of each local time in its row's zone. Neither column's type has a zone.

    The result is null where the zone is unknown, and where the clocks skipped that time or showed it twice.
    """
    rows = pl.DataFrame({"time": clock_times, "zone": zones})
    utc_times = pl.repeat(None, len(rows), dtype=clock_times.dtype, eager=True)
    for (zone,), group in rows.with_row_index().drop_nulls().group_by("zone"):
        offset = _fixed_offset(zone)
        if offset is not None:
            utc_times = utc_times.scatter(group["index"], group["time"] - offset)
        elif zone in _zone_names():
            zoned = group["time"].dt.replace_time_zone(zone, ambiguous="null", non_existent="null")
            utc_times = utc_times.scatter(group["index"], zoned.dt.convert_time_zone("UTC").dt.replace_time_zone(None))
    return utc_times


def _fixed_offset(zone: str) -> timedelta | None:
    """Give the offset of a zone such as `PDT` or `GMT+2`, or None if the text is no abbreviation or offset."""
    if zone.upper() in _HOURS_EAST:
        return timedelta(hours=_HOURS_EAST[zone.upper()])
    if match := _OFFSET.fullmatch(zone):
        sign, hours, minutes = match.groups("0")
        return timedelta(hours=int(sign + hours), minutes=int(sign + minutes))
    return None


@cache
def _zone_names() -> set[str]:
    return {name for name in available_timezones() if "/" in name}
