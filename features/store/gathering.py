"""Gathers many rows of a table at random, where a column at a time would miss the cache once for every value."""

import numba
import numpy as np
import polars as pl

from ...infra.threads import thread_map

FEWEST_NUMBERS = 4  # columns, for laying them out by row to pay
BLOCK, TILE = 1 << 18, 256  # rows


def gather_rows(table: pl.DataFrame, positions: np.ndarray) -> pl.DataFrame:
    """A position of -1 gives a row of nulls. A number is never NaN."""
    numbers = table.select(pl.col(pl.Float64))
    if numbers.width < FEWEST_NUMBERS or len(positions) < len(table):
        numbers = pl.DataFrame()
    gathered = {}
    if others := [name for name in table.columns if name not in numbers.columns]:
        gathered |= table.select(others).rechunk().gather(pl.Series(positions).replace(-1, None)).to_dict()
    if numbers.width:
        rows, columns = numbers.to_numpy(order="c"), np.empty((numbers.width, len(positions)))
        list(thread_map(lambda start: _gather(rows, positions, columns, start), range(0, len(positions), BLOCK)))
        gathered |= zip(numbers.columns, thread_map(lambda own: pl.Series(own, nan_to_null=True), columns), strict=True)
    return pl.DataFrame({name: gathered[name] for name in table.columns})


@numba.njit(cache=True, nogil=True)
def _gather(rows: np.ndarray, positions: np.ndarray, columns: np.ndarray, start: int) -> None:
    tile = np.empty((TILE, rows.shape[1]))
    for first in range(start, min(start + BLOCK, len(positions)), TILE):
        count = min(TILE, len(positions) - first)
        for i in range(count):
            for column in range(rows.shape[1]):
                tile[i, column] = rows[positions[first + i], column] if positions[first + i] >= 0 else np.nan
        for column in range(rows.shape[1]):
            for i in range(count):
                columns[column, first + i] = tile[i, column]
