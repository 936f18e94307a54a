"""Picks rows of a large frame by position, as the last step of a join.

`DataFrame.gather` works a column at a time, so on a frame that outgrows the processor's cache it has a cache miss for
every value. Laid out by row, numeric columns share one miss a row. For 5M positions in 2M rows of 20 numbers, that
takes 1.7 s of CPU where Polars 2.2 takes 2.2 s. At 1M positions there is nothing to gain.
"""

from functools import partial

import numba
import numpy as np
import polars as pl

from ...infra.threads import thread_map

NO_ROW = -1  # as a position
MIN_NUMERIC_COLUMNS = 4  # with fewer, laying them out by row does not pay
BLOCK_ROWS = 1 << 18  # one thread's piece of work
TILE_ROWS = 256  # are turned from rows into columns at once, inside the cache


def gather_rows(frame: pl.DataFrame, positions: np.ndarray) -> pl.DataFrame:
    """Give the frame's row at each position, and a row of nulls for `NO_ROW`. The frame must hold no NaN."""
    numbers = frame.select(pl.col(pl.Float64))
    if numbers.width < MIN_NUMERIC_COLUMNS or len(positions) < len(frame):
        return _gather_by_column(frame, positions)
    gathered = _gather_by_row(numbers, positions)
    if numbers.width < frame.width:
        gathered = gathered.hstack(_gather_by_column(frame.drop(numbers.columns), positions))
    return gathered.select(frame.columns)


def _gather_by_column(frame: pl.DataFrame, positions: np.ndarray) -> pl.DataFrame:
    return frame.rechunk().gather(pl.Series(positions).replace(NO_ROW, None))


def _gather_by_row(numbers: pl.DataFrame, positions: np.ndarray) -> pl.DataFrame:
    rows = numbers.to_numpy(order="c")  # (rows, columns), with NaN for null
    columns = np.empty((numbers.width, len(positions)))
    fill_block = partial(_fill_block, rows, positions, columns)
    list(thread_map(fill_block, range(0, len(positions), BLOCK_ROWS)))
    series = thread_map(lambda values: pl.Series(values, nan_to_null=True), columns)
    return pl.DataFrame(dict(zip(numbers.columns, series, strict=True)))


@numba.njit(cache=True, nogil=True)
def _fill_block(rows: np.ndarray, positions: np.ndarray, columns: np.ndarray, start: int) -> None:
    """Set `columns[:, i]` to `rows[positions[i]]`, for each `i` of the block that begins at `start`."""
    width = rows.shape[1]
    tile = np.empty((TILE_ROWS, width))
    for first in range(start, min(start + BLOCK_ROWS, len(positions)), TILE_ROWS):
        count = min(TILE_ROWS, len(positions) - first)
        for i in range(count):
            position = positions[first + i]
            for column in range(width):
                tile[i, column] = rows[position, column] if position >= 0 else np.nan
        for column in range(width):
            for i in range(count):
                columns[column, first + i] = tile[i, column]
