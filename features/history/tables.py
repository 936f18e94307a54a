"""The history that a version carries: each key's statistics, as they stood at the last row that it learnt."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numba
import numpy as np
import safetensors.numpy

from ..encoding.hashing import MISSING, combine
from ..rows import Rows
from .affinity import Graph, Side
from .rule import HistoryRule


@dataclass(frozen=True)
class KeyTable:
    hashes: np.ndarray  # (keys,) uint64, sorted
    statistics: np.ndarray  # (keys, statistics) float32


@dataclass(frozen=True)
class HistoryTables:
    by_key: list[KeyTable]  # for each of the rule's tracked keys
    graph: Graph | None  # of its related pair

    def save(self, file: Path) -> None:
        parts = {str(number): vars(table) for number, table in enumerate(self.by_key)}
        if self.graph:
            parts |= {name: side._asdict() for name, side in self.graph._asdict().items()}
        arrays = {f"{part}/{name}": array for part, arrays in parts.items() for name, array in arrays.items()}
        safetensors.numpy.save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, file)

    @classmethod
    def load(cls, rule: HistoryRule, file: Path) -> HistoryTables:
        parts: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        for path, array in safetensors.numpy.load_file(file).items():
            part, name = path.split("/")
            parts[part][name] = array
        return cls(
            by_key=[KeyTable(**parts[str(number)]) for number in range(len(rule.tracked))],
            graph=Graph(Side(**parts["first"]), Side(**parts["second"])) if rule.related else None,
        )


class History:
    """Adds the history's fields to rows that are about to be scored."""

    def __init__(self, rule: HistoryRule, file: Path, categorical: Sequence[str]) -> None:
        """`categorical` names the columns of `Rows.categorical`."""
        self._tables = HistoryTables.load(rule, file)
        self._width = len(rule.columns)
        self._tracked_columns = [[categorical.index(name) for name in key] for key in rule.tracked]
        self._related_columns = [categorical.index(name) for name in rule.related or ()]

    def add_to(self, rows: Rows) -> Rows:
        """Give rows that are not yet encoded their history, after their own numeric fields."""
        start = rows.numeric.shape[1]
        numeric = np.empty((len(rows), start + self._width))
        numeric[:, :start] = rows.numeric
        for columns, table in zip(self._tracked_columns, self._tables.by_key, strict=True):
            hashes = key_hashes([rows.categorical[:, column] for column in columns])
            _look_up(hashes, table.hashes, table.statistics, numeric, start)
            start += table.statistics.shape[1]
        if graph := self._tables.graph:
            numeric[:, start:] = graph.affinities(*(rows.categorical[:, column] for column in self._related_columns))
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
