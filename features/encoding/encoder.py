"""The fitted encoder: plain arrays, applied by the same routines to shards and to requests."""

import dataclasses
from functools import cached_property

import numba
import numpy as np

from ..rows import Field, Ragged, Rows, names_of, table_names
from .hashing import MISSING, scramble

LARGEST = 1e300  # infinities are clipped here, so that the gap between two knots is finite


@dataclasses.dataclass(frozen=True, kw_only=True)
class Encoder:
    """Scales each number, and turns each key's hash into an id of its field's table.

    All tables share one range of ids, in which table t has those from `starts[t]` to `starts[t + 1]`. The first means
    missing. The next `tails[t]` are shared, by hash, among rare and unseen keys. The rest are one key each.
    """

    fields: tuple[Field, ...]

    # A numeric field maps values by the line through its knots, which is flat beyond them.
    knot_x: np.ndarray
    knot_y: np.ndarray
    knot_starts: np.ndarray  # (numeric fields + 1,) where each field's knots begin

    starts: np.ndarray  # (tables + 1,)
    tails: np.ndarray  # (tables,)
    hashes: np.ndarray  # (ids,) of each id's key; MISSING for shared ids
    slots: np.ndarray  # an open-addressing index from (table, hash) to id, at most half full; -1 is free

    # Other spellings of keys, each as its hash plus its table's number, in ascending order, and the id of each.
    aliases: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64))
    alias_ids: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def vocabularies(self) -> tuple[int, ...]:
        """How many ids each table has."""
        return tuple(np.diff(self.starts).tolist())

    @property
    def table_sizes(self) -> dict[str, int]:
        return dict(zip(table_names(self.fields), self.vocabularies, strict=True))

    @cached_property
    def table_numbers(self) -> dict[str, int]:
        """The number of each keyed field's table, by the field's name."""
        tables = table_names(self.fields)
        return {field.name: tables.index(field.table) for field in self.fields if field.table is not None}

    def arrays(self) -> dict[str, np.ndarray]:
        """Give what a bundle stores of the encoder. Its manifest has the fields."""
        return {part.name: getattr(self, part.name) for part in dataclasses.fields(self) if part.name != "fields"}

    def encode(self, rows: Rows) -> Rows:
        numeric = _interpolate(np.ascontiguousarray(rows.numeric), self.knot_x, self.knot_y, self.knot_starts)
        lists = tuple(
            Ragged(ragged.offsets, self.ids_in(table, ragged.values), ragged.weights)
            for table, ragged in zip(self.list_tables, rows.lists, strict=True)
        )
        return Rows(numeric, self._look_up(rows.categorical, self.categorical_tables), lists)

    @cached_property
    def categorical_tables(self) -> np.ndarray:
        """The table's number for each column of `Rows.categorical`."""
        return np.array([self.table_numbers[name] for name in names_of(self.fields, "categorical")], np.int64)

    @cached_property
    def list_tables(self) -> tuple[int, ...]:
        """The table's number for each of `Rows.lists`."""
        return tuple(self.table_numbers[name] for name in names_of(self.fields, "list"))

    def ids_in(self, table: int, hashes: np.ndarray) -> np.ndarray:
        """Give the id that each of a vector of hashes has in one table."""
        return self._look_up(hashes[:, None], np.array([table], np.int64))[:, 0]

    def is_unseen(self, ids: np.ndarray, table: int) -> np.ndarray:
        """Mark the ids that a table's rare and unseen keys share."""
        return (ids > self.starts[table]) & (ids <= self.starts[table] + self.tails[table])

    def unseen_keys(self, field: str, hashes: np.ndarray) -> np.ndarray:
        """Mark the hashes of those keys of a field that were rare or unseen in training."""
        table = self.table_numbers[field]
        return self.is_unseen(self.ids_in(table, hashes), table)

    def _look_up(self, hashes: np.ndarray, tables: np.ndarray) -> np.ndarray:
        index = (self.starts, self.tails, self.hashes, self.slots, self.aliases, self.alias_ids)
        return _find_ids(np.ascontiguousarray(hashes), tables, *index)


@numba.njit(cache=True, nogil=True)
def _interpolate(values: np.ndarray, xs: np.ndarray, ys: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Map (rows, fields) values through each field's knots."""
    scaled = np.empty(values.shape, np.float32)
    for row in range(values.shape[0]):
        for field in range(values.shape[1]):
            x = values[row, field]
            low = starts[field]
            high = starts[field + 1] - 1
            if np.isnan(x):
                scaled[row, field] = np.nan
            elif x >= xs[high]:
                scaled[row, field] = ys[high]
            elif x < xs[low]:
                scaled[row, field] = ys[low]
            else:
                # Search for the last knot at or below x, so that two knots at one x make a step.
                span = high - low
                while span > 1:
                    half = span // 2
                    low += half * (xs[low + half] <= x)  # a branch here would be mispredicted half of the time
                    span -= half
                share_of_gap = (x - xs[low]) / (xs[low + 1] - xs[low])
                scaled[row, field] = ys[low] + (ys[low + 1] - ys[low]) * share_of_gap
    return scaled


@numba.njit(cache=True)
def _first_slot(key: np.uint64, table: int, slots: np.ndarray) -> int:
    return np.int64(scramble(key + np.uint64(table)) & np.uint64(len(slots) - 1))  # pyright: ignore[reportReturnType]


@numba.njit(cache=True, nogil=True)
def _find_ids(
    keys: np.ndarray,
    tables: np.ndarray,
    starts: np.ndarray,
    tails: np.ndarray,
    hashes: np.ndarray,
    slots: np.ndarray,
    aliases: np.ndarray,
    alias_ids: np.ndarray,
) -> np.ndarray:
    """Give the id of each hash in (rows, columns), where column c belongs to the table `tables[c]`."""
    ids = np.empty(keys.shape, np.int32)
    for row in range(keys.shape[0]):
        for column in range(keys.shape[1]):
            key = keys[row, column]
            table = tables[column]
            if key == MISSING:
                ids[row, column] = starts[table]
                continue
            slot = _first_slot(key, table, slots)
            match = slots[slot]
            while match >= 0 and not (hashes[match] == key and starts[table] <= match < starts[table + 1]):
                slot = (slot + 1) & (len(slots) - 1)
                match = slots[slot]
            if match < 0 and len(aliases):
                alias = key + np.uint64(table)
                place = min(np.searchsorted(aliases, alias), len(aliases) - 1)
                if aliases[place] == alias:
                    match = alias_ids[place]
            ids[row, column] = match if match >= 0 else starts[table] + 1 + np.int64(key % np.uint64(tails[table]))
    return ids


@numba.njit(cache=True)
def fill_slots(slots: np.ndarray, hashes: np.ndarray, starts: np.ndarray) -> None:
    """Enter every id that has a key of its own into an empty index."""
    for table in range(len(starts) - 1):
        for index in range(starts[table], starts[table + 1]):
            if hashes[index] != MISSING:
                slot = _first_slot(hashes[index], table, slots)
                while slots[slot] >= 0:
                    slot = (slot + 1) & (len(slots) - 1)
                slots[slot] = index
