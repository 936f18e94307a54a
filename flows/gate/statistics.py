"""Estimates with standard errors that allow for correlated rows, and one-sided tests of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    """A value with one-sided 95% bounds.

    A mean of skewed values varies more if the truth lies towards their long tail. As in Wilson's interval for a share,
    a bound therefore uses the variance that would hold if the truth were at that bound.
    """

    value: float
    error: float
    freedom: float  # Student's degrees, which matter when there are few groups
    variance_slope: float = 0.0  # how much the variance grows for each unit that the truth lies above the value

    @classmethod
    def of(cls, value: float, parts: np.ndarray, groups: np.ndarray | None) -> Estimate:
        """`parts` is each row's centred share of the error. Rows of one group may be correlated, so they are summed."""
        if groups is not None:
            parts = np.bincount(groups, parts)[np.bincount(groups) > 0]
        if len(parts) < 2:
            return cls(value, 1.0, 1)  # one group says nothing of its own error
        return cls(value, math.sqrt(parts @ parts * len(parts) / (len(parts) - 1)), len(parts) - 1)

    @classmethod
    def of_ratio(cls, above: np.ndarray, below: np.ndarray, groups: np.ndarray | None) -> Estimate:
        """Σ above / Σ below, by the delta method."""
        ratio = float(above.sum() / below.sum())
        return cls.of(ratio, (above - ratio * below) / below.sum(), groups)

    @property
    def lower(self) -> float:
        return self.value - self._distance_to_bound(-1)

    @property
    def upper(self) -> float:
        return self.value + self._distance_to_bound(1)

    @property
    def half_width(self) -> float:
        """The distance to the farther bound."""
        return max(self.value - self.lower, self.upper - self.value)

    def p_below(self, bound: float) -> float:
        """The p-value of the claim that the truth is below `bound`."""
        variance = self.error**2 + max(0.0, self.variance_slope * (bound - self.value))
        return float(stdtr(self.freedom, (self.value - bound) / max(math.sqrt(variance), 1e-15)))

    def _distance_to_bound(self, side: int) -> float:
        """Solves d² = t² · (error² + slope · d). The short tail's side is not narrowed, as the slope is an estimate."""
        quantile = float(stdtrit(self.freedom, 1 - ALPHA))
        shift = quantile**2 * max(0.0, side * self.variance_slope) / 2
        return shift + math.hypot(shift, quantile * self.error)


def holm(p_values: Sequence[float], alpha: float) -> list[int]:
    """The indices of the claims that stand after Holm's correction, strongest first."""
    standing = []
    for rank, index in enumerate(np.argsort(p_values)):
        if p_values[index] > alpha / (len(p_values) - rank):
            break
        standing.append(int(index))
    return standing
