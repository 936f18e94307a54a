"""Typed frames as arrays."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ..rows import Examples, Ragged, Rows
from ..settings import Fields
from ..sources.columns import LABEL, WEIGHT
from .encoder import Encoder
from .hashing import hash_column

MAX_WEIGHT = 1e6  # of an item in a list; products of larger ones could overflow float32


def rows_of(frame: pl.DataFrame, fields: Fields) -> Rows:
    numeric = np.empty((len(fields.numeric), len(frame)))
    for index, name in enumerate(fields.numeric):
        numeric[index] = frame[name].to_numpy()
    categorical = np.empty((len(fields.categorical), len(frame)), np.uint64)
    for index, name in enumerate(fields.categorical):
        categorical[index] = hash_column(frame[name])
    return Rows(numeric.T, categorical.T, tuple(_list_of(frame[name]) for name in fields.lists))


def item_weights(weights: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.clip(weights, -MAX_WEIGHT, MAX_WEIGHT).astype(np.float32)


def _list_of(column: pl.Series) -> Ragged:
    items = column.explode().drop_nulls().struct.unnest()
    lengths = column.list.len().fill_null(0).to_numpy()
    return Ragged.of_lengths(lengths, hash_column(items["key"]), item_weights(items["weight"].to_numpy()))


def labels_of(column: pl.Series, names: Sequence[str]) -> Ragged:
    """Indices into `names`, leaving out other labels. A column of 0 and 1 is one label."""
    if column.dtype != pl.List:
        lengths = column.to_numpy()
        indices = np.zeros(int(lengths.sum(dtype=np.int64)), np.int32)
    else:
        index = pl.element().replace_strict(names, range(len(names)), default=None, return_dtype=pl.Int32)
        known = column.list.eval(index).list.drop_nulls()
        lengths, indices = known.list.len().to_numpy(), known.explode().drop_nulls().to_numpy()
    return Ragged.of_lengths(lengths, indices, np.ones(len(indices), np.float32))


def examples_of(encoder: Encoder, fields: Fields, labels: Sequence[str], frame: pl.DataFrame) -> Examples:
    weights = frame[WEIGHT].to_numpy() if WEIGHT in frame.columns else np.ones(len(frame))
    return Examples(encoder.encode(rows_of(frame, fields)), labels_of(frame[LABEL], labels), weights.astype(np.float32))
