"""The fitted encoder: plain arrays, applied by the same routines to shards and to requests."""

import dataclasses

import numba
import numpy as np

from ..rows import Ragged, Rows
from .hashing import MISSING, scramble

LARGEST = 1e300  # infinities are clipped here, so that the gap between two knots is finite


@dataclasses.dataclass(frozen=True)
class Encoder:
    """All keyed fields, categorical and then lists, share one range of ids.

    Field f owns the ids from `starts[f]` to `starts[f + 1]`. The first means missing. The next
    `tails[f]` are shared, by hash, among rare and unseen keys. The rest are one key each.
    """

    knot_x: np.ndarray  # numeric field n maps values by the line through its knots, flat beyond them
    knot_y: np.ndarray
    knot_starts: np.ndarray  # (numeric fields + 1,)
    starts: np.ndarray  # (keyed fields + 1,)
    tails: np.ndarray  # (keyed fields,)
    hashes: np.ndarray  # (ids,) of each id's key; MISSING for shared ids
    slots: np.ndarray  # an open-addressing index from (field, hash) to id, at most half full; -1 is free
    # Other spellings of keys, each as its hash plus its field's number, in ascending order, and the id of each.
    aliases: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64))
    alias_ids: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def vocabularies(self) -> tuple[int, ...]:
        return tuple(np.diff(self.starts).tolist())

    def encode(self, rows: Rows) -> Rows:
        numeric = _interpolate(np.ascontiguousarray(rows.numeric), self.knot_x, self.knot_y, self.knot_starts)
        lists = tuple(
            Ragged(ragged.offsets, self.ids(ragged.values[:, None], field)[:, 0], ragged.weights)
            for field, ragged in enumerate(rows.lists, rows.categorical.shape[1])
        )
        return Rows(numeric, self.ids(rows.categorical, 0), lists)

    def ids(self, keys: np.ndarray, first_field: int) -> np.ndarray:
        """Give the id of each hash in (rows, fields), whose columns are the fields from `first_field` on."""
        tables = (self.starts, self.tails, self.hashes, self.slots, self.aliases, self.alias_ids)
        return _look_up(np.ascontiguousarray(keys), first_field, *tables)

    def is_unseen(self, ids: np.ndarray, field: int) -> np.ndarray:
        """Mark the ids that a field's rare and unseen keys share."""
        return (ids > self.starts[field]) & (ids <= self.starts[field] + self.tails[field])


@numba.njit(cache=True, nogil=True)
def _interpolate(values: np.ndarray, xs: np.ndarray, ys: np.ndarray, starts: np.ndarray) -> np.ndarray:
    scaled = np.empty(values.shape, np.float32)
    for row in range(values.shape[0]):
        for field in range(values.shape[1]):
            x, low, high = values[row, field], starts[field], starts[field + 1] - 1
            if np.isnan(x):
                scaled[row, field] = np.nan
            elif x >= xs[high]:
                scaled[row, field] = ys[high]
            elif x < xs[low]:
                scaled[row, field] = ys[low]
            else:
                span = high - low
                while span > 1:  # the last knot at or below x, so two knots at one x make a step
                    half = span // 2
                    low += half * (xs[low + half] <= x)
                    span -= half
                scaled[row, field] = ys[low] + (ys[low + 1] - ys[low]) * ((x - xs[low]) / (xs[low + 1] - xs[low]))
    return scaled


@numba.njit(cache=True)
def _first_slot(key: np.uint64, field: int, slots: np.ndarray) -> int:
    return np.int64(scramble(key + np.uint64(field)) & np.uint64(len(slots) - 1))  # pyright: ignore[reportReturnType]


@numba.njit(cache=True, nogil=True)
def _look_up(
    keys: np.ndarray,
    first_field: int,
    starts: np.ndarray,
    tails: np.ndarray,
    hashes: np.ndarray,
    slots: np.ndarray,
    aliases: np.ndarray,
    alias_ids: np.ndarray,
) -> np.ndarray:
    ids = np.empty(keys.shape, np.int32)
    for row in range(keys.shape[0]):
        for column in range(keys.shape[1]):
            key, field = keys[row, column], first_field + column
            if key == MISSING:
                ids[row, column] = starts[field]
                continue
            slot = _first_slot(key, field, slots)
            found = slots[slot]
            while found >= 0 and not (hashes[found] == key and starts[field] <= found < starts[field + 1]):
                slot = (slot + 1) & (len(slots) - 1)
                found = slots[slot]
            if found < 0 and len(aliases):
                alias = key + np.uint64(field)
                place = min(np.searchsorted(aliases, alias), len(aliases) - 1)
                if aliases[place] == alias:
                    found = alias_ids[place]
            ids[row, column] = found if found >= 0 else starts[field] + 1 + np.int64(key % np.uint64(tails[field]))
    return ids


@numba.njit(cache=True)
def fill_slots(slots: np.ndarray, hashes: np.ndarray, starts: np.ndarray) -> None:
    for field in range(len(starts) - 1):
        for index in range(starts[field], starts[field + 1]):
            if hashes[index] != MISSING:
                slot = _first_slot(hashes[index], field, slots)
                while slots[slot] >= 0:
                    slot = (slot + 1) & (len(slots) - 1)
                slots[slot] = index
