"""The columns of requests as arrays: the twin of `frames.rows_of`, for values that are Python objects."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from ..rows import Ragged, Rows
from ..settings import Fields
from .frames import item_weights
from .hashing import hash_keys

# What `RequestReader.read` gave, and the request's number of rows. A column of one value stands for all its rows.
ReadRequest = tuple[dict[str, list[Any]], int]


def rows_of_requests(requests: Sequence[ReadRequest], fields: Fields) -> Rows:
    """Put the rows of several requests one after another. A value that rows share is converted or hashed once."""
    counts = [count for _, count in requests]
    total = sum(counts)

    def gather(names: Sequence[str]) -> tuple[list[Any], np.ndarray | None]:
        """List the values field after field, and how many rows each stands for, or None if each stands for one."""
        parts = [columns[name] for name in names for columns, _ in requests]
        values = list(chain.from_iterable(parts))
        if len(values) == total * len(names):
            return values, None
        lengths = np.array([len(part) for part in parts])
        rows_per_value = np.tile(counts, len(names)) // lengths
        return values, np.repeat(rows_per_value, lengths)

    def matrix(names: Sequence[str], convert: Callable[[list[Any]], np.ndarray]) -> np.ndarray:
        """Give (rows, fields)."""
        values, repeats = gather(names)
        array = convert(values)
        if repeats is not None:
            array = array.repeat(repeats)
        return array.reshape(len(names), total).T

    def ragged(name: str) -> Ragged:
        lists, repeats = gather([name])
        keys, weights = zip(*chain.from_iterable(lists), strict=True) if any(lists) else ((), ())
        distinct = Ragged.of_lengths([len(items) for items in lists], hash_keys(keys), item_weights(weights))
        if repeats is None:
            return distinct
        return distinct[np.arange(len(lists)).repeat(repeats)]

    return Rows(
        numeric=matrix(fields.numeric, _as_floats),
        categorical=matrix(fields.categorical, hash_keys),
        lists=tuple(map(ragged, fields.lists)),
    )


def _as_floats(values: list[Any]) -> np.ndarray:
    return np.array(values, np.float64)  # None becomes NaN
