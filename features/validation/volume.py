"""How far an amount may fall. Only past falls widen the limit, so growth never weakens it."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median

LEAST_SHARE = 0.7  # of what is expected, for an amount that has never fallen
RECENT_SLICES = 7  # which set the level of a feed
SPREADS = 4  # of past falls, in the logarithm, below the deepest of them


def least_for_whole(past: Sequence[float]) -> float:
    """Give the limit for a whole source, which is held to its last size.

    >>> round(least_for_whole([1000, 1500, 2000, 3000]))
    2100
    """
    deepest_fall = min((later / earlier for earlier, later in pairwise(past)), default=1)
    return past[-1] * LEAST_SHARE * min(1, deepest_fall)


def least_for_slice(past: Sequence[float]) -> float:
    """Give the limit for the next day or file, which is held to the level of the last few."""
    levels = [median(past[max(0, end - RECENT_SLICES) : end]) for end in range(1, len(past) + 1)]
    falls = [min(0, math.log(amount / level)) for amount, level in zip(past[1:], levels, strict=False)] or [0]
    spread = math.sqrt(fmean(fall**2 for fall in falls))
    return levels[-1] * math.exp(min(falls)) * min(LEAST_SHARE, math.exp(-SPREADS * spread))
