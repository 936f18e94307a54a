"""Finds the times that cannot be meant: those after the clock, and those far from the rest of their source."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

import numpy as np
import polars as pl

from ..sources.periods import instant, microseconds

CLOCK_SLACK = timedelta(days=1)  # local times without a zone run up to 14 hours ahead
FEW = 0.05  # of a source's rows
FEWEST_OTHERS = 4  # rows, for there to be a rest to be far from
LATE_DAYS = 7  # after the rest, and three times as far as its recent days are apart
LATE_DAYS_WITHOUT_RHYTHM = 30  # after a rest of one or two days
EARLY_DAYS = 180  # before the rest of a feed, and longer than that rest
EARLY_DAYS_OF_A_TABLE = 3650  # in which an entity's row may well be years old
YEAR = 365


@dataclass(frozen=True)
class Strays:
    side: Literal["after the clock", "after", "before"]
    hours: pl.DataFrame  # their part of the census
    nearest: int = 0  # the nearest day of the rest, counted from 1970

    @property
    def name(self) -> str:
        """What these are remembered by once they are accepted. It stays the same as more rows join them."""
        return f"{self.side} {instant(self.nearest * 86_400_000_000):%F}"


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
    if len(ahead := census.filter(is_ahead)):
        yield Strays("after the clock", ahead)
    census = census.filter(~is_ahead).with_columns(day=pl.col("hour") // 24)
    daily = census.group_by("day").agg(pl.col("rows").sum()).sort("day")
    days = daily["day"].to_numpy()
    rows = daily["rows"].to_numpy()
    if start := _first_of_the_rest(days, rows, EARLY_DAYS if is_feed else EARLY_DAYS_OF_A_TABLE):
        early = Strays("before", census.filter(pl.col("day") < days[start]), int(days[start]))
        if early.name not in meant:
            yield early
    for index in _late_starts(days[start:], rows[start:], excluded):
        last = int(days[start + index - 1])
        late = Strays("after", census.filter(pl.col("day") > last), last)
        if late.name not in meant:
            yield late
            return


def _first_of_the_rest(days: np.ndarray, rows: np.ndarray, limit: int) -> int:
    """Give the index of the first day after a few rows that lie far before it, or 0."""
    total = rows.sum()
    earlier = rows.cumsum()[:-1]
    is_far = np.diff(days) > np.maximum(limit, days[-1:] - days[1:])
    are_few = (earlier <= max(1, FEW * total)) & (total - earlier >= FEWEST_OTHERS)
    found = np.flatnonzero(is_far & are_few)
    return int(found[-1]) + 1 if len(found) else 0


def _late_starts(days: np.ndarray, rows: np.ndarray, excluded: Sequence[tuple[datetime, datetime]]) -> Iterator[int]:
    """Give the index of each day from which on the rows are few, and far after the rest."""
    spacings = np.diff(days)
    for start, end in excluded:
        first, last = (microseconds(time) // 86_400_000_000 for time in (start, end))
        spacings -= np.maximum(0, np.minimum(days[1:], last) - np.maximum(days[:-1] + 1, first))
    for index in np.flatnonzero(spacings > LATE_DAYS) + 1:
        earlier = rows[:index].sum()
        later = rows[index:].sum()
        recent = spacings[: index - 1][-30:]
        has_rhythm = len(recent) >= 2
        limit = 3 * recent.max() if has_rhythm else LATE_DAYS_WITHOUT_RHYTHM
        if earlier < FEWEST_OTHERS or later >= earlier or spacings[index - 1] <= limit:
            continue
        # Full days after a pause are a matter of missing days, unless the pause dwarfs the feed.
        are_thin = later <= FEW * (earlier + later) and rows[index:].mean() < np.median(rows[:index][-30:]) / 5
        dwarfs_the_rest = has_rhythm and spacings[index - 1] > max(YEAR, days[index - 1] - days[0])
        if later == 1 or are_thin or dwarfs_the_rest:
            yield int(index)
