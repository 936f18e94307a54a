"""How a version's inputs and scores are spread: counted on its holdout, and by the same code on live requests."""

from collections.abc import Sequence

import numba
import numpy as np

from ..features.encoding.encoder import LARGEST, Encoder
from ..features.rows import Rows

# A field's first bin is "missing". A number's others are deciles. A key's are "unseen or rare", and then by rank.
BINS = 11
MISSING = 0
UNSEEN = 1
DECILE_EDGES = 9
RANK_EDGES = np.array([0, 1, 2, 3, 4, 5, 16, 256, 4096])
SCORE_EDGES = np.array([1e-4, 2e-4, 5e-4, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9])


def decile_edges(numeric: np.ndarray) -> list[list[float]]:
    """Find the edges between the deciles of each column of (rows, fields)."""
    edges = []
    for column in numeric.T:
        present = column[~np.isnan(column)].clip(-LARGEST, LARGEST)
        values = present if len(present) else [0.0]
        edges.append(np.quantile(values, np.arange(1, 10) / 10, method="lower").tolist())
    return edges


class Spread:
    """Running histograms. `fields` has a row for each numeric field, then each categorical one, then each list."""

    def __init__(self, edges: Sequence[Sequence[float]], encoder: Encoder) -> None:
        self._edges = np.array(edges, np.float64).reshape(-1, DECILE_EDGES)
        tables = np.array([*encoder.categorical_tables, *encoder.list_tables], np.int64)  # of each keyed field
        self._missing_ids = encoder.starts[tables]
        self._commonest_ids = self._missing_ids + 1 + encoder.tails[tables]
        self.fields = np.zeros((len(edges) + len(tables), BINS), np.int64)
        self.scores = np.zeros(len(SCORE_EDGES) + 1, np.int64)
        self.score_sum = np.zeros(1)

    def add(self, rows: Rows, encoded: Rows, scores: np.ndarray) -> None:
        """Count some rows, given both before and after encoding, and their (rows, labels) scores."""
        _count_numbers(np.ascontiguousarray(rows.numeric), self._edges, self.fields)
        keyed = self.fields[len(self._edges) :]
        _count_ids(encoded.categorical, 0, self._missing_ids, self._commonest_ids, keyed)
        for field, ragged in enumerate(encoded.lists, start=encoded.categorical.shape[1]):
            _count_ids(ragged.values.reshape(-1, 1), field, self._missing_ids, self._commonest_ids, keyed)
            keyed[field, MISSING] += np.count_nonzero(ragged.offsets[1:] == ragged.offsets[:-1])  # empty lists
        _count_scores(scores.ravel(), self.scores, self.score_sum)


# Each of these finds a bin by counting the edges below a value, which needs no branch.


@numba.njit(cache=True)
def _count_numbers(values: np.ndarray, edges: np.ndarray, counts: np.ndarray) -> None:
    for row in range(values.shape[0]):
        for field in range(values.shape[1]):
            value = values[row, field]
            decile = 1
            for edge in range(DECILE_EDGES):
                decile += value > edges[field, edge]
            counts[field, MISSING if np.isnan(value) else decile] += 1


@numba.njit(cache=True)
def _count_ids(
    ids: np.ndarray, first_field: int, missing_ids: np.ndarray, commonest_ids: np.ndarray, counts: np.ndarray
) -> None:
    for row in range(ids.shape[0]):
        for column in range(ids.shape[1]):
            field = first_field + column
            rank = ids[row, column] - commonest_ids[field]  # negative for an unseen key
            rank_bin = UNSEEN
            for edge in RANK_EDGES:
                rank_bin += rank >= edge
            counts[field, MISSING if ids[row, column] == missing_ids[field] else rank_bin] += 1


@numba.njit(cache=True)
def _count_scores(scores: np.ndarray, counts: np.ndarray, total: np.ndarray) -> None:
    for score in scores:
        if not np.isnan(score):
            score_bin = 0
            for edge in SCORE_EDGES:
                score_bin += score > edge
            counts[score_bin] += 1
            total[0] += score
