"""How far a volume, such as a day's rows, may fall. Only past falls widen the limit, so growth never weakens it."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median

LEAST_SHARE = 0.7  # of what is expected, for a volume that has never fallen
RECENT_SLICES = 7  # their median is the level of a feed
SPREADS = 4  # the limit lies this many spreads of the past falls below the deepest of them, in the logarithm


def least_for_whole(past: Sequence[float]) -> float:
    """Give the limit for a whole source, which is compared with its last size.

    >>> round(least_for_whole([1000, 1500, 2000, 3000]))
    2100
    """
    deepest_fall = min((later / earlier for earlier, later in pairwise(past)), default=1)
    return past[-1] * LEAST_SHARE * min(1, deepest_fall)


def least_for_slice(past: Sequence[float]) -> float:
    """Give the limit for the next day or file, which is compared with the level of the last few."""
    # `levels[i]` is the level once slice `i` has come, so slice `i + 1` rises or falls from it.
    levels = [median(past[max(0, end - RECENT_SLICES) : end]) for end in range(1, len(past) + 1)]
    log_falls = [min(0, math.log(volume / level)) for volume, level in zip(past[1:], levels, strict=False)] or [0]
    spread = math.sqrt(fmean(fall**2 for fall in log_falls))
    return levels[-1] * math.exp(min(log_falls)) * min(LEAST_SHARE, math.exp(-SPREADS * spread))


def is_unusual_volume(volume: float, past: Sequence[float]) -> bool:
    """Say whether a volume is far enough outside the past's range to be shown, even if it passes."""
    return not 0.9 * min(past) <= volume <= 1.3 * max(past)
