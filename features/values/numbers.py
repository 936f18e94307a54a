"""Reads values as numbers."""

import polars as pl

from .booleans import BOOLEAN_NUMBERS, POSTGRES_BOOLEAN_NUMBERS
from .keys import plain_scalars
from .types import Typed

MISSING_NUMBERS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "\\n"]  # in lower case


def numbers(raw: pl.Series) -> Typed:
    """Read a column as floats. A boolean is 1 or 0, and a duration is its seconds.

    >>> values, is_misfit = numbers(pl.Series(["1.5", "TRUE", "n/a", "high"]))
    >>> values.to_list(), is_misfit.to_list()
    ([1.5, 1.0, None, None], [False, False, False, True])
    """
    raw = plain_scalars(raw)
    if raw.dtype.is_numeric() or raw.dtype == pl.Boolean:
        return Typed(raw.cast(pl.Float64).fill_nan(None))

    text = raw.cast(pl.String)
    values = text.cast(pl.Float64, strict=False)
    if values.null_count() == text.null_count():  # the usual case, which needs none of the slower rewrites below
        return Typed(values.fill_nan(None))

    text = text.str.strip_chars().replace(POSTGRES_BOOLEAN_NUMBERS)
    text = text.str.to_lowercase().replace(BOOLEAN_NUMBERS)
    values = text.cast(pl.Float64, strict=False)
    is_missing = text.is_in(MISSING_NUMBERS).fill_null(True)
    return Typed(values.fill_nan(None), is_misfit=values.is_null() & ~is_missing)


def row_weights(raw: pl.Series) -> Typed:
    """Read a column as the weights of rows. A weight that is missing, infinite or negative is a misfit."""
    weights = numbers(raw).values
    is_valid = (weights >= 0) & weights.is_finite()
    return Typed(weights, is_misfit=~is_valid.fill_null(False))
