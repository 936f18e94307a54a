"""Finds stray times, which cannot be meant: those after the clock, and those far from the rest of their source.

Days are numbered from 1970 here, since a stray time may be beyond what a `date` holds.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

import numpy as np
import polars as pl

from ..sources.periods import HOUR_US, instant, microseconds

CLOCK_SLACK = timedelta(days=1)  # local times without a zone run up to 14 hours ahead
FEW = 0.05  # the share of a source's rows that may be strays
MIN_OTHER_ROWS = 4  # for there to be a rest to be far from
LATE_DAYS = 7  # late rows are further than this after the rest, and three times as far as its recent days are apart
LATE_DAYS_WITHOUT_RHYTHM = 30  # the same, if the rest has only one or two days
EARLY_DAYS = 180  # early rows are further than this before the rest of a feed, and further than that rest is long
EARLY_DAYS_OF_ENTITIES = 3650  # the same, for a view in which an entity's row may well be years old
RECENT_DAYS = 30  # with rows, which show a feed's rhythm and volume
YEAR = 365
_DAY_US = 24 * HOUR_US


@dataclass(frozen=True)
class Strays:
    """A group of rows with stray times, all on one side of the rest."""

    side: Literal["after the clock", "after", "before"]
    hours: pl.DataFrame  # their part of the census
    nearest: int = 0  # the day of the rest that is nearest to them

    @property
    def name(self) -> str:
        """What these are remembered by once they are accepted. It stays the same as more rows join them."""
        return f"{self.side} {instant(self.nearest * _DAY_US):%F}"


def find_strays(
    census: pl.DataFrame,
    clock: datetime,
    *,
    is_feed: bool = True,
    excluded: Sequence[tuple[datetime, datetime]] = (),
    meant: Collection[str] = (),
) -> Iterator[Strays]:
    """Give the groups of stray rows in a census, less those whose names are `meant`."""
    is_ahead = pl.col("newest") > microseconds(clock + CLOCK_SLACK)
    ahead = census.filter(is_ahead)
    if len(ahead):
        yield Strays("after the clock", ahead)

    census = census.filter(~is_ahead).with_columns(day=pl.col("hour") // 24)
    daily = census.group_by("day").agg(pl.col("rows").sum()).sort("day")
    days = daily["day"].to_numpy()
    rows = daily["rows"].to_numpy()
    start = _first_of_the_rest(days, rows, limit=EARLY_DAYS if is_feed else EARLY_DAYS_OF_ENTITIES)
    if start > 0:
        early = Strays("before", census.filter(pl.col("day") < days[start]), nearest=int(days[start]))
        if early.name not in meant:
            yield early
    for index in _late_starts(days[start:], rows[start:], excluded):
        last = int(days[start + index - 1])
        late = Strays("after", census.filter(pl.col("day") > last), nearest=last)
        if late.name not in meant:
            yield late
            return  # this group holds all later rows


def _first_of_the_rest(days: np.ndarray, rows: np.ndarray, limit: int) -> int:
    """Give the index of the first day after a few rows that lie far before it, or 0."""
    total = rows.sum()
    # These have an entry for each step from one day to the next.
    earlier = rows.cumsum()[:-1]
    length_of_the_rest = days[-1:] - days[1:]
    is_far = np.diff(days) > np.maximum(limit, length_of_the_rest)
    are_few = (earlier <= max(1, FEW * total)) & (total - earlier >= MIN_OTHER_ROWS)
    steps = np.flatnonzero(is_far & are_few)
    return int(steps[-1]) + 1 if len(steps) else 0


def _late_starts(days: np.ndarray, rows: np.ndarray, excluded: Sequence[tuple[datetime, datetime]]) -> Iterator[int]:
    """Give the index of each day from which on the rows are few, and far after the rest."""
    spacings = np.diff(days)
    for start, end in excluded:  # excluded days do not count as distance
        overlap_starts = np.maximum(days[:-1] + 1, microseconds(start) // _DAY_US)
        overlap_ends = np.minimum(days[1:], microseconds(end) // _DAY_US)
        spacings -= np.maximum(0, overlap_ends - overlap_starts)

    for index in np.flatnonzero(spacings > LATE_DAYS) + 1:
        earlier = rows[:index].sum()
        later = rows[index:].sum()
        pause = spacings[index - 1]
        recent = spacings[: index - 1][-RECENT_DAYS:]
        has_rhythm = len(recent) >= 2
        limit = 3 * recent.max() if has_rhythm else LATE_DAYS_WITHOUT_RHYTHM
        if earlier < MIN_OTHER_ROWS or later >= earlier or pause <= limit:
            continue
        # Full days after a pause are a matter of missing days, unless the pause dwarfs the feed.
        usual_rows = np.median(rows[:index][-RECENT_DAYS:])
        are_thin = later <= FEW * (earlier + later) and rows[index:].mean() < usual_rows / 5
        dwarfs_the_rest = has_rhythm and pause > max(YEAR, days[index - 1] - days[0])
        if later == 1 or are_thin or dwarfs_the_rest:
            yield int(index)
