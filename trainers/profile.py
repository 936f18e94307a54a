"""How a version's inputs and scores are spread: counted on its holdout, and by the same code on live requests."""

from collections.abc import Sequence

import numba
import numpy as np

from ..features.encoding.encoder import LARGEST, Encoder
from ..features.rows import Rows

# A field's first bin is "missing". A number's others are deciles. A key's are "unseen or rare", and then by rank.
BINS, MISSING, UNSEEN = 11, 0, 1
RANK_EDGES = np.array([0, 1, 2, 3, 4, 5, 16, 256, 4096])
SCORE_EDGES = np.array([1e-4, 2e-4, 5e-4, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9])


def decile_edges(numeric: np.ndarray) -> list[list[float]]:
    """For each column of (rows, fields)."""
    filled = [column[~np.isnan(column)].clip(-LARGEST, LARGEST) for column in numeric.T]
    return [np.quantile(v if len(v) else [0.0], np.arange(1, 10) / 10, method="lower").tolist() for v in filled]


class Spread:
    """Running histograms: a row of `fields` for each field in order, and one of `scores`."""

    def __init__(self, edges: Sequence[Sequence[float]], encoder: Encoder) -> None:
        self._edges = np.array(edges, np.float64).reshape(-1, BINS - 2)
        self._missing, self._known = encoder.starts[:-1].copy(), encoder.starts[:-1] + 1 + encoder.tails
        self.fields = np.zeros((len(edges) + len(encoder.tails), BINS), np.int64)
        self.scores = np.zeros(len(SCORE_EDGES) + 1, np.int64)
        self.score_sum = np.zeros(1)

    def add(self, rows: Rows, encoded: Rows, scores: np.ndarray) -> None:
        numbers = len(self._edges)
        _count_numbers(np.ascontiguousarray(rows.numeric), self._edges, self.fields)
        _count_ids(encoded.categorical, 0, self._missing, self._known, self.fields[numbers:])
        for field, ragged in enumerate(encoded.lists, encoded.categorical.shape[1]):
            _count_ids(ragged.values.reshape(-1, 1), field, self._missing, self._known, self.fields[numbers:])
            self.fields[numbers + field, MISSING] += np.count_nonzero(ragged.offsets[1:] == ragged.offsets[:-1])
        _count_scores(scores.ravel(), self.scores, self.score_sum)


@numba.njit(cache=True)
def _count_numbers(values: np.ndarray, edges: np.ndarray, counts: np.ndarray) -> None:
    for row in range(values.shape[0]):
        for field in range(values.shape[1]):
            value, found = values[row, field], 1
            for edge in range(BINS - 2):
                found += value > edges[field, edge]
            counts[field, MISSING if np.isnan(value) else found] += 1


@numba.njit(cache=True)
def _count_ids(ids: np.ndarray, first: int, missing: np.ndarray, known: np.ndarray, counts: np.ndarray) -> None:
    for row in range(ids.shape[0]):
        for column in range(ids.shape[1]):
            field, found = first + column, UNSEEN
            for edge in RANK_EDGES:
                found += ids[row, column] - known[field] >= edge
            counts[field, MISSING if ids[row, column] == missing[field] else found] += 1


@numba.njit(cache=True)
def _count_scores(scores: np.ndarray, counts: np.ndarray, total: np.ndarray) -> None:
    for score in scores:
        if not np.isnan(score):
            found = 0
            for edge in SCORE_EDGES:
                found += score > edge
            counts[found] += 1
            total[0] += score
