"""How far a statistic may move from its past values.

Limits lie beyond the extremes of the past, so a feed that varies a lot may go on doing so.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .statistics import SHARE_MISSING, Measurements, Statistic

STANDARD_ERRORS = 4  # of slack, for sampling error
UNUSUAL_SHARE = 0.05  # of the way from the past's extreme to the limit, beyond sampling error, that is worth showing


@dataclass(frozen=True)
class Comparison:
    """A statistic's value beside its limits and its past, all in the units that the user reads."""

    value: float
    least: float
    most: float
    past_low: float
    past_high: float
    is_unusual: bool


def compare(statistic: Statistic, measured: Measurements, past: Sequence[Measurements]) -> Comparison | None:
    """Set a statistic's limits from past slices. Give None if it has no value now, or had none in any of them."""
    value = measured[statistic.key]
    history = [(earlier, slice_) for slice_ in past if (earlier := slice_.get(statistic.key)) is not None]
    if value is None or not history:
        return None
    low, lowest_slice = min(history, key=lambda entry: entry[0])
    high, highest_slice = max(history, key=lambda entry: entry[0])

    def sampling_slack(extreme: float, its_slice: Measurements) -> float:
        # One past value has its own sampling error. The extremes of many already include it.
        past_error = statistic.standard_error(extreme, its_slice) / len(history)
        return STANDARD_ERRORS * math.hypot(statistic.standard_error(extreme, measured), past_error)

    below = sampling_slack(low, lowest_slice)
    above = sampling_slack(high, highest_slice)
    # Towards zero a rate's error shrinks, so the usual one is too generous there.
    is_rate = statistic.kind in ("rate", "odds")
    least = statistic.widened(low, -1) - (below / 2 if is_rate else below)
    most = statistic.widened(high, 1) + above
    least_usual = low - below - (low - least) * UNUSUAL_SHARE
    most_usual = high + above + (most - high) * UNUSUAL_SHARE
    if statistic.name == SHARE_MISSING and value == 1 and high < 0.98:
        most = min(most, 0.999)  # even a sparse column must not go missing altogether

    is_unusual = not least_usual <= value <= most_usual
    comparison = Comparison(value, least=least, most=most, past_low=low, past_high=high, is_unusual=is_unusual)
    if statistic.kind == "scale":
        return _out_of_logarithms(comparison)
    return replace(comparison, least=max(least, 0))


def _out_of_logarithms(logs: Comparison) -> Comparison:
    def power(exponent: float) -> float:
        return 10 ** min(exponent, 300)  # a float ends at 1e308

    return Comparison(
        power(logs.value),
        least=power(logs.least),
        most=power(logs.most),
        past_low=power(logs.past_low),
        past_high=power(logs.past_high),
        is_unusual=logs.is_unusual,
    )
