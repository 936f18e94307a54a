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
_DAY_PATTERNS = [
    # 2026-01-02, 2026/01/02 or 20260102, perhaps with an hour. Then year=2026/month=1/day=2/.
    re.compile(_YEAR + r"(?P<mark>[-_/]?)(?P<month>\d\d)(?P=mark)(?P<day>\d\d)(?:\d\d)?(?![0-9a-z])"),
    re.compile(r"(?i)\b(?:year|yr|y|yyyy)=(?P<year>\d{4})/\w+=(?P<month>\d\d?)/(?:day|dd?)=(?P<day>\d\d?)/"),
]
_MONTH_PATTERNS = [
    re.compile(_YEAR + r"[-/](?P<month>\d\d)(?=/|\.[a-z])"),
    re.compile(r"(?i)\b(?:year|yr|y|yyyy)=(?P<year>\d{4})/(?:month|mm?)=(?P<month>\d\d?)/"),
]


def fetch_window(keys: Sequence[str], folder: str, window: Window, fetch: Callable[[str], Path]) -> Listing:
    """Fetch the keys without a date, and the others back to the first partition that lies wholly before the window.

    That last partition only confirms the names, so it may be archived or unreadable.
    """
    partitions: dict[datetime | None, list[str]] = {}  # the keys, by the end of the day or month that they name
    for key in keys:
        partitions.setdefault(end_of_partition(key, folder), []).append(key)
    files = [fetch(key) for key in partitions.get(None, [])]

    start = window.start  # if None, it follows from the newest row
    overrun = timedelta(0)  # the most by which rows were later than their partition's name
    for end in sorted(filter(None, partitions), reverse=True):
        try:
            fetched = [fetch(key) for key in partitions[end]]
            newest = max(filter(None, map(window.newest_in, fetched)), default=None)
        except DataRefused:
            if files and start and end + overrun <= start:
                return Listing(sorted(files), since=start)
            raise
        files += fetched
        if newest is None:
            continue
        overrun = max(overrun, newest - end)
        if overrun > ZONE_MARGIN:  # the names do not tell the rows' time, so everything is needed
            return Listing(sorted(map(fetch, keys)))
        if start is None:
            start = min(newest, datetime.now(UTC)) - window.length
        if end <= start and newest < start:
            return Listing(sorted(files), since=start)
    return Listing(sorted(files))


def end_of_partition(key: str, folder: str = "") -> datetime | None:
    """Give the end of the latest day, or else month, in a key. A date within the common `folder` tells nothing.

    >>> end_of_partition("log/year=2026/month=1/day=31/part-0.parquet").date()
    datetime.date(2026, 2, 1)
    """
    if days := _dates_in(key, folder, _DAY_PATTERNS):
        return max(days) + timedelta(days=1)
    if months := _dates_in(key, folder, _MONTH_PATTERNS):
        return max(months) + relativedelta(months=1)
    return None


def _dates_in(key: str, folder: str, patterns: list[re.Pattern[str]]) -> list[datetime]:
    """List the start of each day or month that a key names after its `folder`."""
    dates = []
    for pattern in patterns:
        for match in pattern.finditer(key):
            if match.end() > len(folder):
                with suppress(ValueError):  # digits that are no date
                    day = int(match.groupdict().get("day", 1))
                    dates.append(datetime(int(match["year"]), int(match["month"]), day, tzinfo=UTC))
    return dates
