"""An AUC, or the gain in it between two versions, with bounds that hold however rare a label is.

The error is DeLong's: the spread of the rows' placements, summed within groups. That alone is too small when a class
has few rows or few groups, and zero when it has one. Three things make up for it:

- Placements are centred on their own mean, which hides a known share of their spread. It is scaled back in.
- A class with one group has no spread to see, so its label's distance from the other labels stands in.
- All rows together show what placements a class could have had. That counts as a few more groups would.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...trainers.metrics.auc import influence, share_below
from ...trainers.metrics.probability import sigmoid
from .statistics import Estimate

PRIOR_GROUPS = 4  # how many observed groups the expected spread is worth
SAMPLE_ROWS = 4096  # from which the expected spread is found


@dataclass(frozen=True)
class LoneClass:
    """A label's positives, or its negatives, where they all lie in one group."""

    group: int
    value: float  # the label's AUC or gain
    deviation: float  # the standard deviation that is expected of that value


@dataclass
class AucSum:
    """A sum over labels of their AUCs or gains, with what its error is made of. Arrays have a value for each group."""

    values: list[float] = field(default_factory=list)  # one for each label
    parts: np.ndarray | float = 0.0  # the observed share of the error
    expected_variances: np.ndarray | float = 0.0
    expected_third_moment: float = 0.0
    hidden_third_moment: float = 0.0  # the part of the expected one that the groups are too few to show
    lone_classes: list[LoneClass] = field(default_factory=list)

    def add(self, other: AucSum) -> None:
        self.values += other.values
        self.parts = self.parts + other.parts
        self.expected_variances = self.expected_variances + other.expected_variances
        self.expected_third_moment += other.expected_third_moment
        self.hidden_third_moment += other.hidden_third_moment
        self.lone_classes += other.lone_classes

    def mean(self) -> Estimate:
        """The mean over the labels, of which there must be at least one."""
        labels = len(self.values)
        parts, expected_variances = self._with_lone_classes()
        observed = float(parts @ parts)
        expected = float(expected_variances.sum())
        if not expected:  # the scores leave no room for chance, as when both versions rank the rows alike
            return Estimate(value=float(np.mean(self.values)), error=math.sqrt(observed) / labels, freedom=len(parts))

        observed_freedom = expected**2 / float(expected_variances @ expected_variances) - 1  # Satterthwaite's
        prior_share = PRIOR_GROUPS / (PRIOR_GROUPS + observed_freedom)
        variance = max(observed, (1 - prior_share) * observed + prior_share * expected)
        observed_third_moment = float(np.square(parts) @ parts) + self.hidden_third_moment
        third_moment = (1 - prior_share) * observed_third_moment + prior_share * self.expected_third_moment
        return Estimate(
            value=float(np.mean(self.values)),
            error=math.sqrt(variance) / labels,
            # An expectation that falls far short of what was observed adds little certainty.
            freedom=max(1.0, observed_freedom + PRIOR_GROUPS * min(1.0, expected / variance)),
            variance_slope=third_moment / variance / labels,
        )

    def _with_lone_classes(self) -> tuple[np.ndarray, np.ndarray]:
        """The parts and the expected variances. Labels that hang on the same group are expected to err together."""
        parts = np.asarray(self.parts)
        if not self.lone_classes:
            return parts, np.asarray(self.expected_variances)
        groups = [lone.group for lone in self.lone_classes]
        values = np.array([lone.value for lone in self.lone_classes])
        distances = np.bincount(groups, values - np.mean(self.values), minlength=len(parts))
        deviations = np.bincount(groups, [lone.deviation for lone in self.lone_classes], minlength=len(parts))
        shares = np.bincount(groups, minlength=len(parts)) / len(self.values)
        return parts + _uncentred(distances, shares), self.expected_variances + deviations**2


def label_auc(
    logits: np.ndarray, truth: np.ndarray, groups: np.ndarray | None, *, minus: np.ndarray | None = None
) -> AucSum:
    """One label's AUC, less the AUC of the logits `minus` if they are given. Both classes must be present."""
    value, row_parts = influence(logits, truth)
    if minus is not None:
        other_value, other_parts = influence(minus, truth)
        value -= other_value
        row_parts -= other_parts

    if groups is None:
        groups = np.arange(len(truth))
        correlation = 0.0
    else:
        common = truth if 2 * truth.sum() > len(truth) else ~truth
        correlation = _correlation_within_groups(row_parts[common], groups[common])

    group_count = int(groups.max()) + 1
    classes = truth, ~truth
    sizes = [np.bincount(groups[rows], minlength=group_count) for rows in classes]
    moments = _expected_moments([logits] if minus is None else [logits, minus])
    total = AucSum(values=[value], parts=np.zeros(group_count), expected_variances=np.zeros(group_count))
    for own, other in ((0, 1), (1, 0)):
        variance, third_moment = moments[own]
        count = int(sizes[own].sum())
        if sizes[own].max() == count:
            total.lone_classes.append(LoneClass(int(sizes[own].argmax()), value, deviation=math.sqrt(variance)))
            total.expected_third_moment += third_moment
            continue
        shares = sizes[own] / count
        sums = np.bincount(groups[classes[own]], row_parts[classes[own]], minlength=group_count)
        total.parts += _uncentred(sums, shares)
        variance_shares = _variance_shares(shares, sizes[other] / sizes[other].sum(), count, correlation)
        total.expected_variances += variance * variance_shares
        third_moment_of_mean = third_moment * float(variance_shares.sum()) ** 2
        total.expected_third_moment += third_moment_of_mean
        # Two values lie symmetrically about their mean, so n groups hide about 2/n of the skew.
        total.hidden_third_moment += third_moment_of_mean * min(1.0, 2 * float(shares @ shares))
    return total


def _variance_shares(shares: np.ndarray, other_shares: np.ndarray, rows: int, correlation: float) -> np.ndarray:
    """Each group's part in the variance of a class's mean placement, in units of the variance of one placement.

    What lifts the scores of a whole group cancels as far as the group holds equal shares of both classes. It does so
    only to first order, so a part is left that goes with the square of the correlation.
    """
    matched = np.minimum(shares, other_shares)
    of_groups = correlation * (shares - matched) ** 2 + (correlation * matched) ** 2
    return of_groups + (1 - correlation) * shares / rows


def _uncentred(sums: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Restores the spread that centring took from the groups' sums. `shares` is each group's weight in the mean."""
    variance_kept = 1 - 2 * shares + shares @ shares
    return np.divide(sums, np.sqrt(variance_kept), out=np.zeros(len(sums)), where=variance_kept > 0)


def _expected_moments(versions: Sequence[np.ndarray]) -> list[tuple[float, float]]:
    """The variance and third moment of the placement of a positive, and of a negative, judged from the scores alone.

    A class may fall where either version's probabilities put it, or anywhere. The largest moments are taken.
    """
    rows = len(versions[0])
    sample = np.random.default_rng(0).integers(rows, size=SAMPLE_ROWS) if rows > SAMPLE_ROWS else slice(None)
    logits = np.array([version[sample] for version in versions], np.float64)
    ranks = share_below(logits[0], logits[0])
    if len(logits) > 1:
        ranks -= share_below(logits[1], logits[1])

    moments = []
    for sign in (1, -1):  # a negative is well placed where its rank is low
        weights = sigmoid(np.vstack([sign * logits, np.zeros(len(ranks))]))  # (versions + 1, sample)
        weights /= weights.sum(axis=1, keepdims=True)
        centred = sign * (ranks - (weights @ ranks)[:, None])
        weighted_squares = weights * centred * centred
        variances = weighted_squares.sum(axis=1)
        third_moments = (weighted_squares * centred).sum(axis=1)
        moments.append((float(variances.max()), float(max(third_moments, key=abs))))
    return moments


def _correlation_within_groups(parts: np.ndarray, groups: np.ndarray) -> float:
    """The share of the variance of centred values that lies between groups. It is 1 where that cannot be told."""
    sizes = np.bincount(groups)
    present = sizes > 0
    freedom_within = len(parts) - int(present.sum())
    total = float(parts @ parts)
    if not freedom_within or not total:
        return 1.0
    between = float((np.bincount(groups, parts)[present] ** 2 / sizes[present]).sum())
    variance_within = (total - between) / freedom_within
    return min(1.0, max(0.0, 1 - variance_within * (len(parts) - 1) / total))
