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
    """Take the fields out of a typed frame, with each key as its hash. The rows are not yet encoded."""
    fields = fields.by_form
    # Both are (fields, rows) until the end, so that each column is written to adjacent memory.
    numeric = np.empty((len(fields.numeric), len(frame)))
    for index, name in enumerate(fields.numeric):
        numeric[index] = frame[name].to_numpy()
    categorical = np.empty((len(fields.categorical), len(frame)), np.uint64)
    for index, name in enumerate(fields.categorical):
        categorical[index] = hash_column(frame[name])
    lists = tuple(_ragged_of(frame[name]) for name in fields.lists)
    return Rows(numeric=numeric.T, categorical=categorical.T, lists=lists)


def item_weights(weights: Sequence[float] | np.ndarray) -> np.ndarray:
    """Give the weights of a list's items as the network takes them."""
    return np.clip(weights, -MAX_WEIGHT, MAX_WEIGHT).astype(np.float32)


def _ragged_of(lists: pl.Series) -> Ragged:
    items = lists.explode().drop_nulls().struct.unnest()
    lengths = lists.list.len().fill_null(0).to_numpy()
    return Ragged.of_lengths(lengths, hash_column(items["key"]), item_weights(items["weight"].to_numpy()))


def labels_of(column: pl.Series, names: Sequence[str]) -> Ragged:
    """Give each row's positive labels, as indices into `names`. Labels that are not among those are left out."""
    if column.dtype == pl.List:
        index = pl.element().replace_strict(names, range(len(names)), default=None, return_dtype=pl.Int32)
        known = column.list.eval(index).list.drop_nulls()
        lengths = known.list.len().to_numpy()
        indices = known.explode().drop_nulls().to_numpy()
    else:
        # A binary label is the only one, so a row has either no positive label or the label 0.
        lengths = column.to_numpy()
        indices = np.zeros(int(lengths.sum(dtype=np.int64)), np.int32)
    return Ragged.of_lengths(lengths, indices, np.ones(len(indices), np.float32))


def examples_of(encoder: Encoder, fields: Fields, labels: Sequence[str], frame: pl.DataFrame) -> Examples:
    """Encode typed, labelled rows for training."""
    weights = frame[WEIGHT].to_numpy() if WEIGHT in frame.columns else np.ones(len(frame))
    return Examples(
        rows=encoder.encode(rows_of(frame, fields)),
        labels=labels_of(frame[LABEL], labels),
        weights=weights.astype(np.float32),
    )
