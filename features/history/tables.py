"""The history that a version carries: each key's statistics, as they stood at the last row that it learnt."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numba
import numpy as np
import safetensors.numpy

from ..encoding.hashing import MISSING, combine
from ..rows import Rows
from .rule import HistoryRule


@dataclass(frozen=True)
class KeyTable:
    hashes: np.ndarray  # (keys,) uint64, sorted
    statistics: np.ndarray  # (keys, statistics) float32


def save_tables(tables: Sequence[KeyTable], file: Path) -> None:
    arrays = {
        f"{number}/{name}": np.ascontiguousarray(array)
        for number, table in enumerate(tables)
        for name, array in vars(table).items()
    }
    safetensors.numpy.save_file(arrays, file)


class History:
    """Adds the history's fields to rows that are about to be scored."""

    def __init__(self, rule: HistoryRule, file: Path, categorical: Sequence[str]) -> None:
        """`categorical` names the columns of `Rows.categorical`."""
        arrays = safetensors.numpy.load_file(file)
        self._width = len(rule.columns)
        self._tables = [
            ([categorical.index(name) for name in key], KeyTable(arrays[f"{n}/hashes"], arrays[f"{n}/statistics"]))
            for n, key in enumerate(rule.tracked)
        ]

    def add_to(self, rows: Rows) -> Rows:
        """Give rows that are not yet encoded their history, after their own numeric fields."""
        start = rows.numeric.shape[1]
        numeric = np.empty((len(rows), start + self._width))
        numeric[:, :start] = rows.numeric
        for columns, table in self._tables:
            hashes = key_hashes([rows.categorical[:, column] for column in columns])
            _look_up(hashes, table.hashes, table.statistics, numeric, start)
            start += table.statistics.shape[1]
        return Rows(numeric, rows.categorical, rows.lists)


def key_hashes(ids: Sequence[np.ndarray]) -> np.ndarray:
    """Give each row's hash for a `Key`, from those of its one or two ids. A pair is missing if either id is."""
    first, *others = map(np.ascontiguousarray, ids)
    if not others:
        return first
    return _pair_hashes(first, others[0])


@numba.njit(cache=True, nogil=True)
def _pair_hashes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    hashes = combine(first, second)
    hashes[(first == MISSING) | (second == MISSING)] = MISSING
    return hashes


@numba.njit(cache=True, nogil=True)
def _look_up(wanted: np.ndarray, hashes: np.ndarray, statistics: np.ndarray, output: np.ndarray, start: int) -> None:
    end = start + statistics.shape[1]
    for row in range(len(wanted)):
        place = np.searchsorted(hashes, wanted[row])
        if place < len(hashes) and hashes[place] == wanted[row]:
            output[row, start:end] = statistics[place]
        else:
            output[row, start:end] = np.nan
