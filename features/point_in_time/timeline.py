"""An index of rows by entity and time, in which a query finds its place by binary search.

Polars' `join_asof` needs the queries sorted by time too, and their order restored afterwards. For 1M queries against
1M rows of 100,000 entities, a join through this index takes 0.96 s of CPU, and one through `join_asof` takes 1.4 s
(Polars 2.2). Window aggregates also search one index once for each window length.
"""

from collections.abc import Sequence

import numba
import numpy as np
import polars as pl

from ...infra.threads import thread_map
from ..settings import RESERVED_PREFIX
from .gathering import BLOCK_ROWS

_ENTITY = RESERVED_PREFIX + "entity"
_ROW = RESERVED_PREFIX + "position"


class Timeline:
    """Orders rows by entity and then by time. Rows with equal times keep their order.

    A "position" is a place in that order, and entities go by number.
    """

    order: pl.Series  # (rows,) the number of the row at each position
    times: np.ndarray  # (rows,) the time at each position, in microseconds
    starts: np.ndarray  # (entities + 2,) entity `e` has the positions from `starts[e]` up to `starts[e + 1]`

    def __init__(self, rows: pl.DataFrame, entity: Sequence[str], time: str) -> None:
        self._key = list(entity)
        self._entities = rows.select(entity).unique().sort(entity).with_row_index(_ENTITY)
        ordered = pl.DataFrame({_ENTITY: self.entities_of(rows), time: rows[time].to_physical()})
        ordered = ordered.with_row_index(_ROW).sort(_ENTITY, time, _ROW)
        self.order = ordered[_ROW]
        self.times = ordered[time].to_numpy()
        self.starts = np.searchsorted(ordered[_ENTITY].to_numpy(), np.arange(len(self._entities) + 2))

    def entities_of(self, queries: pl.DataFrame) -> np.ndarray:
        """Give the number of each query's entity. Unknown entities share the last number, which has no rows."""
        matched = queries.select(self._key).join(self._entities, on=self._key, how="left", maintain_order="left")
        return matched[_ENTITY].fill_null(len(self._entities)).to_numpy()

    def first_from(self, entities: np.ndarray, instants: np.ndarray) -> np.ndarray:
        """Give the position of each entity's first row at or after its instant, or else the position after its last."""

        def search_block(start: int) -> np.ndarray:
            block = slice(start, start + BLOCK_ROWS)
            return _binary_search(self.times, self.starts, entities[block], instants[block])

        block_starts = range(0, max(len(entities), 1), BLOCK_ROWS)  # at least one, for there to be an array
        return np.concatenate(list(thread_map(search_block, block_starts)))


@numba.njit(cache=True, nogil=True)
def _binary_search(times: np.ndarray, starts: np.ndarray, entities: np.ndarray, instants: np.ndarray) -> np.ndarray:
    positions = np.empty(len(entities), np.int64)
    for query in range(len(entities)):
        low = starts[entities[query]]
        span = starts[entities[query] + 1] - low
        # Multiplying stands in for an `if`. Without a branch on the data, the processor overlaps the cache misses of
        # many queries.
        while span > 1:
            half = span // 2
            low += half * (times[low + half - 1] < instants[query])
            span -= half
        positions[query] = low + (span == 1 and times[low] < instants[query])
    return positions
