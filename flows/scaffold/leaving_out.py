"""Decides from a sample which columns a model should not learn from, and says why."""

import numpy as np
import polars as pl

from ...features.values.keys import key_column
from ...features.values.lists import holds_vectors, weighted_lists
from ...features.values.numbers import numbers
from ...features.values.types import UNREADABLE, can_read, is_spark_vector, is_wrapped_list
from ...trainers.metrics.auc import auc
from .column_names import ROW_NUMBER_NAME
from .kinds import MOSTLY, Kind, kind_of

LEAK = "gives the label away: it alone separates the classes"
_NESTED = "nested values"

_LEAK_AUC = 0.99
_MIN_ROWS_OF_A_CLASS = 10  # with fewer, a column can separate the classes by chance
_NUMERIC_BINS = 200
_MIN_ROWS_FOR_ROW_IDS = 20  # fewer can all differ by chance


def reason_to_leave_out(values: pl.Series, is_positive: np.ndarray | None) -> str | None:
    """Say why a column is no use as an input, or give None. `is_positive` is a binary label, as (rows,)."""
    if values.dtype == UNREADABLE and values.count():
        return f"of the type {values.struct[0].drop_nulls()[0]}, which has no reading"
    if not can_read(values.dtype) or _is_record(values.dtype):
        return _NESTED
    if values.dtype.is_nested():
        return _reason_to_leave_out_lists(values)

    keys = key_column(values)
    if not keys.count():
        return "empty"
    if keys.n_unique() == 1:
        return "the same in every row"

    kind = kind_of(values)
    if kind == "lists":
        return _reason_to_leave_out_lists(values)
    if kind == "time":
        return None
    if len(keys) >= _MIN_ROWS_FOR_ROW_IDS and _identifies_rows(values, kind):
        return "a row id: no two rows share a value"
    if is_positive is not None and _auc_alone(values, kind, is_positive) > _LEAK_AUC:
        return LEAK
    return None


def _is_record(dtype: pl.DataType) -> bool:
    """Recognise a struct such as `{lat, lon}`, which could be read as keys with weights and is seldom meant so."""
    return isinstance(dtype, pl.Struct) and not is_wrapped_list(dtype) and not is_spark_vector(dtype)


def _reason_to_leave_out_lists(values: pl.Series) -> str | None:
    lists, is_misfit = weighted_lists(values)
    if is_misfit is not None and is_misfit.sum() > values.count() / 2:
        return _NESTED
    keys = lists.explode().struct.field("key").drop_nulls()
    if keys.is_empty():
        return "empty"
    as_numbers = numbers(keys).values
    are_fractions = as_numbers.count() >= MOSTLY * len(keys) and (as_numbers % 1 > 0).any()
    if holds_vectors(values) or are_fractions:
        return "a vector of numbers, not a list of keys. Save its elements as columns to use them"
    return None


def _identifies_rows(values: pl.Series, kind: Kind) -> bool:
    """Recognise keys that never repeat, and numbers that count the rows. Amounts may well all differ."""
    if kind == "categorical" or ROW_NUMBER_NAME.fullmatch(values.name):
        return key_column(values).n_unique() == len(values)
    steps = numbers(values).values.diff()
    return (steps == 1).sum() > 0.99 * (len(values) - 1)


def _auc_alone(values: pl.Series, kind: Kind, is_positive: np.ndarray) -> float:
    """Measure how well one column predicts the label.

    Each value, or bin of numbers, gets its rate of positives from the even rows. Those rates then score the odd rows.
    """
    train_labels = is_positive[0::2]
    test_labels = is_positive[1::2]
    if min(test_labels.sum(), (~test_labels).sum()) < _MIN_ROWS_OF_A_CLASS:
        return 0.5

    if kind == "numeric":
        ranks = numbers(values).values.rank("min").cast(pl.Int64)
        bins_from_one = ranks * _NUMERIC_BINS // len(values) + 1
    else:
        bins_from_one = key_column(values).rank("dense")
    bins = bins_from_one.fill_null(0).to_numpy()  # (rows,)
    train_bins = bins[0::2]
    test_bins = bins[1::2]

    bin_count = int(bins.max()) + 1
    positives = np.bincount(train_bins, weights=train_labels, minlength=bin_count)
    rows = np.bincount(train_bins, minlength=bin_count)
    rates = (positives + is_positive.mean()) / (rows + 1)  # smoothed by one row at the overall rate
    return auc(rates[test_bins], test_labels) or 0.5
