"""Fetches only the partitions that a window needs, going by the dates in their names.

A name is only a hint: its date may be in any zone, or not be the rows' time at all. So partitions are fetched from
the newest back, and their rows must bear the names out.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from dateutil.relativedelta import relativedelta

from ....infra.errors import DataRefused
from .reads import Listing
from .window import ZONE_MARGIN, Window

_YEAR = r"(?<![0-9A-Za-z])(?P<year>(?:19|20)\d\d)"
_DAYS = [
    re.compile(_YEAR + r"(?P<mark>[-_/]?)(?P<month>\d\d)(?P=mark)(?P<day>\d\d)(?:\d\d)?(?![0-9a-z])"),
    re.compile(r"(?i)\b(?:year|yr|y|yyyy)=(?P<year>\d{4})/\w+=(?P<month>\d\d?)/(?:day|dd?)=(?P<day>\d\d?)/"),
]
_MONTHS = [
    re.compile(_YEAR + r"[-/](?P<month>\d\d)(?=/|\.[a-z])"),
    re.compile(r"(?i)\b(?:year|yr|y|yyyy)=(?P<year>\d{4})/(?:month|mm?)=(?P<month>\d\d?)/"),
]


def fetch_window(keys: Sequence[str], folder: str, window: Window, fetch: Callable[[str], Path]) -> Listing:
    """Fetch the keys without a date, and the others back to the first partition that lies wholly before the window.

    That last partition only confirms the names, so it may be archived or unreadable.
    """
    by_end: dict[datetime | None, list[str]] = {}
    for key in keys:
        by_end.setdefault(end_of_partition(key, folder), []).append(key)
    files = [fetch(key) for key in by_end.get(None, [])]
    start = window.start
    overrun = timedelta(0)  # the most by which rows were later than their partition's name
    for end in sorted(filter(None, by_end), reverse=True):
        try:
            fetched = [fetch(key) for key in by_end[end]]
            newest = max(filter(None, map(window.newest_in, fetched)), default=None)
        except DataRefused:
            if files and start and end + overrun <= start:
                break
            raise
        files += fetched
        if newest is None:
            continue
        overrun = max(overrun, newest - end)
        if overrun > ZONE_MARGIN:
            return Listing(sorted(map(fetch, keys)))
        start = start or min(newest, datetime.now(UTC)) - window.length
        if end <= start and newest < start:
            break
    else:
        return Listing(sorted(files))
    return Listing(sorted(files), since=start)


def end_of_partition(key: str, folder: str = "") -> datetime | None:
    """Give the end of the latest day, or else month, in a key. A date within the common `folder` tells nothing.

    >>> end_of_partition("log/year=2026/month=1/day=31/part-0.parquet").date()
    datetime.date(2026, 2, 1)
    """
    for patterns, length in ((_DAYS, relativedelta(days=1)), (_MONTHS, relativedelta(months=1))):
        ends = []
        for match in (match for pattern in patterns for match in pattern.finditer(key) if match.end() > len(folder)):
            with suppress(ValueError):  # digits that are no date
                day = int(match.groupdict().get("day", 1))
                ends.append(datetime(int(match["year"]), int(match["month"]), day, tzinfo=UTC) + length)
        if ends:
            return max(ends)
    return None
