"""Ways to scale a numeric field. Each fits knots on training values, for the encoder to draw a line through.

Continuous scales map to [0, 1]. Discrete ones are staircases that map to a bucket's number.
"""

from collections.abc import Callable

import numpy as np

Knots = tuple[np.ndarray, np.ndarray]
Scale = Callable[[np.ndarray, np.ndarray, int], Knots]  # takes finite values, their labels, and buckets

QUANTILES = 256


def quantile(values: np.ndarray, clicks: np.ndarray, buckets: int) -> Knots:
    """Map each knot to the mean of its mid-rank and its index, so that ties do not eat the range."""
    ordered = np.sort(values)
    knots = np.unique(ordered)
    if len(knots) > QUANTILES:  # half are then spread over the rows, and half over the distinct values
        knots = np.union1d(_evenly_spaced(ordered, QUANTILES // 2), _evenly_spaced(knots, QUANTILES // 2))
    ranks = np.searchsorted(ordered, knots, "left") + np.searchsorted(ordered, knots, "right")
    return knots, (_unit_range(ranks) + _unit_range(np.arange(len(knots)))) / 2


def min_max(values: np.ndarray, clicks: np.ndarray, buckets: int) -> Knots:
    """Scale linearly, as in eq. 11 of the AutoDis paper."""
    knots = np.unique([values.min(), values.max()])
    return knots, _unit_range(knots)


def equal_distance(values: np.ndarray, clicks: np.ndarray, buckets: int) -> Knots:
    return _staircase(np.linspace(values.min(), values.max(), buckets + 1)[1:-1])


def equal_frequency(values: np.ndarray, clicks: np.ndarray, buckets: int) -> Knots:
    ordered = np.sort(values)
    quantiles = ordered[np.arange(1, buckets) * (len(ordered) - 1) // buckets]
    # Cutting above each quantile keeps a heavily tied value apart from its neighbours above.
    return _staircase(np.nextafter(quantiles, np.inf))


def logarithmic(values: np.ndarray, clicks: np.ndarray, buckets: int) -> Knots:
    """Take floor(log(x)²) above 2, and floor(x) from -1 to 2, as the winners of the Criteo contest did."""
    steps = np.exp(np.sqrt(np.arange(1, np.log(np.clip(values.max(), 3, 1e12)) ** 2)))
    return _staircase(np.concatenate([[0, 1, 2], steps]))


def tree(values: np.ndarray, clicks: np.ndarray, buckets: int) -> Knots:
    """Cut at the thresholds with the most gain in boosted trees that predict clicks from this field."""
    from sklearn.ensemble import GradientBoostingRegressor

    sample = values.clip(-1e30, 1e30)[:, None]  # scikit-learn's trees work in float32
    gains: dict[float, float] = {}
    if len(values) > 1:
        boosted = GradientBoostingRegressor(n_estimators=20, min_samples_leaf=20, learning_rate=0.3, random_state=0)
        for (estimator,) in boosted.fit(sample, clicks).estimators_:
            nodes = estimator.tree_
            loss = nodes.impurity * nodes.weighted_n_node_samples
            for node in np.flatnonzero(nodes.children_left >= 0):
                gain = loss[node] - loss[nodes.children_left[node]] - loss[nodes.children_right[node]]
                gains[nodes.threshold[node]] = gains.get(nodes.threshold[node], 0) + gain
    return _staircase(np.array(sorted(gains, key=gains.__getitem__, reverse=True)[: buckets - 1]))


def constant() -> Knots:
    """Map every value to 0."""
    return np.zeros(1), np.zeros(1)


def _evenly_spaced(ordered: np.ndarray, count: int) -> np.ndarray:
    return ordered[np.linspace(0, len(ordered) - 1, count).astype(int)]


def _staircase(cuts: np.ndarray) -> Knots:
    """Make knots that map a value to the number of cuts at or below it."""
    cuts = np.unique(cuts)
    if not len(cuts):
        return constant()
    return cuts.repeat(2), np.arange(len(cuts) + 1.0).repeat(2)[1:-1]


def _unit_range(ascending: np.ndarray) -> np.ndarray:
    return (ascending - ascending[0]) / ((ascending[-1] - ascending[0]) or 1)


STAIRCASES = (equal_distance, equal_frequency, logarithmic, tree)

# By the name of the numeric embedding. One that is not listed gets quantiles.
SCALES: dict[str, Scale] = {
    "autodis": quantile,
    "autodis_paper": min_max,
    "norm": min_max,
    "edd": equal_distance,
    "efd": equal_frequency,
    "ld": logarithmic,
    "td": tree,
}
