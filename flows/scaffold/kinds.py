"""Guesses what kind of input each column is, from its name and a sample of its values."""

from typing import Literal

import polars as pl

from ...features.values.keys import key_column
from ...features.values.lists import LIST_SEPARATOR
from ...features.values.numbers import numbers
from ...features.values.times import instants
from .column_names import TIME_NAME, is_id_name
from .time_formats import time_formats

Kind = Literal["numeric", "categorical", "lists", "time"]

# If this share of a column is numbers or times, its other values are faults to report, and not categories.
MOSTLY = 0.98
MOSTLY_DECIMALS = 0.8  # fractions are seldom categories, so fewer of them are enough
LIST_SHARE = 0.05  # of a column's values, above which a separator in them makes it a column of lists

_NO_AMOUNT = r"^(0\d+|-?\d{16,}|true|false|t|f)$"  # a code such as 007, a long id, or a boolean


def kind_of(values: pl.Series) -> Kind:
    """Guess a column's kind from its stored type, or else from what its values and its name look like."""
    if values.dtype.is_nested():
        return "lists"
    if isinstance(values.dtype, pl.Datetime | pl.Date):
        return "time"
    if values.dtype in (pl.Boolean, pl.Categorical, pl.Enum, pl.Binary):
        return "categorical"

    keys = key_column(values).drop_nulls()
    as_numbers, is_word = numbers(keys)
    words = 0 if is_word is None else is_word.sum()
    has_fractions = (as_numbers % 1 > 0).any()
    needed_share = MOSTLY_DECIMALS if has_fractions else MOSTLY
    if as_numbers.count() and words <= (1 - needed_share) * len(keys):
        return _kind_of_numbers(values, keys, has_fractions=has_fractions)

    if instants(None, keys).values.count() >= MOSTLY * len(keys) or time_formats(values):
        return "time"
    return "lists" if often_contains(keys, LIST_SEPARATOR) else "categorical"


def often_contains(text: pl.Series, separator: str) -> bool:
    """Say whether enough values have a separator for the column to hold lists."""
    return text.str.contains(separator, literal=True).sum() > LIST_SHARE * len(text)


def _kind_of_numbers(values: pl.Series, keys: pl.Series, *, has_fractions: bool) -> Kind:
    """Tell amounts from times and ids, which are also written as numbers."""
    if TIME_NAME.search(values.name) and time_formats(values, numbers_too=True):
        return "time"
    may_be_ids = not has_fractions or values.name.lower().endswith("version")
    if (may_be_ids and is_id_name(values.name)) or keys.str.contains(_NO_AMOUNT).any():
        return "categorical"
    return "numeric"
