"""Estimates with standard errors that allow for correlated rows, and one-sided tests of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from ...trainers.metrics.auc import influence

ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float
    freedom: int  # Student's degrees, which matter when there are few groups

    @classmethod
    def of(cls, value: float, parts: np.ndarray, groups: np.ndarray | None) -> "Estimate":
        """`parts` is each row's centred share of the error. Rows of one group may be correlated, so they are summed."""
        if groups is not None:
            parts = np.bincount(groups, parts)[np.bincount(groups) > 0]
        if len(parts) < 2:
            return cls(value, 1.0, 1)  # one group says nothing of its own error
        return cls(value, math.sqrt(parts @ parts * len(parts) / (len(parts) - 1)), len(parts) - 1)

    @classmethod
    def of_ratio(cls, above: np.ndarray, below: np.ndarray, groups: np.ndarray | None) -> "Estimate":
        """Σ above / Σ below, by the delta method."""
        ratio = float(above.sum() / below.sum())
        return cls.of(ratio, (above - ratio * below) / below.sum(), groups)

    @property
    def lower(self) -> float:
        return self.value - self.reach

    @property
    def upper(self) -> float:
        return self.value + self.reach

    @property
    def reach(self) -> float:
        return float(stdtrit(self.freedom, 1 - ALPHA)) * self.error

    def p_below(self, bound: float) -> float:
        """The p-value of the claim that the truth is below `bound`."""
        return float(stdtr(self.freedom, (self.value - bound) / max(self.error, 1e-15)))


def auc_gain(new: np.ndarray, old: np.ndarray, truth: np.ndarray) -> tuple[float, np.ndarray]:
    """DeLong's paired difference, and each row's part in its error."""
    (new_auc, new_parts), (old_auc, old_parts) = influence(new, truth), influence(old, truth)
    return new_auc - old_auc, new_parts - old_parts


def holm(p_values: Sequence[float], alpha: float) -> list[int]:
    """The indices of the claims that stand after Holm's correction, strongest first."""
    standing = []
    for rank, index in enumerate(np.argsort(p_values)):
        if p_values[index] > alpha / (len(p_values) - rank):
            break
        standing.append(int(index))
    return standing
