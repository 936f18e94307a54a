"""Rows ordered by entity and then by time, in which a query finds its place by binary search."""

from collections.abc import Sequence

import numba
import numpy as np
import polars as pl

from ...infra.threads import thread_map
from ..settings import RESERVED_PREFIX
from .gathering import BLOCK

_ENTITY, _ROW = RESERVED_PREFIX + "entity", RESERVED_PREFIX + "position"


class Timeline:
    """Only keys and times are sorted, and queries never are. Rows with equal times keep their order."""

    def __init__(self, rows: pl.DataFrame, entity: Sequence[str], time: str) -> None:
        self._entity = list(entity)
        self._entities = rows.select(entity).unique().sort(entity).with_row_index(_ENTITY)
        ordered = pl.DataFrame({_ENTITY: self.entities_of(rows), time: rows[time].to_physical()})
        ordered = ordered.with_row_index(_ROW).sort(_ENTITY, time, _ROW)
        self.order, self.times = ordered[_ROW], ordered[time].to_numpy()
        self.starts = np.searchsorted(ordered[_ENTITY].to_numpy(), np.arange(len(self._entities) + 2))

    def entities_of(self, queries: pl.DataFrame) -> np.ndarray:
        """Each row's entity, by number. Unknown ones share a number that has no rows."""
        found = queries.select(self._entity).join(self._entities, on=self._entity, how="left", maintain_order="left")
        return found[_ENTITY].fill_null(len(self._entities)).to_numpy()

    def first_from(self, entities: np.ndarray, instants: np.ndarray) -> np.ndarray:
        """The position of each entity's first row at or after an instant, in microseconds."""
        blocks = (slice(start, start + BLOCK) for start in range(0, max(len(entities), 1), BLOCK))
        return np.concatenate(
            [*thread_map(lambda b: _first_from(self.times, self.starts, entities[b], instants[b]), blocks)]
        )


@numba.njit(cache=True, nogil=True)
def _first_from(times: np.ndarray, starts: np.ndarray, entities: np.ndarray, instants: np.ndarray) -> np.ndarray:
    found = np.empty(len(entities), np.int64)
    for query in range(len(entities)):
        low = starts[entities[query]]
        span = starts[entities[query] + 1] - low
        while span > 1:  # without a branch on the data, the processor overlaps the cache misses of many queries
            half = span // 2
            low += half * (times[low + half - 1] < instants[query])
            span -= half
        found[query] = low + (span == 1 and times[low] < instants[query])
    return found
