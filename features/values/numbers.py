"""Values as numbers."""

import polars as pl

from ..keys import plain_scalars
from .types import Typed

MISSING_NUMBERS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "\\n"]
_POSTGRES_BOOLEANS = {"t": "1", "f": "0"}  # only in lower case: a table's T or F may well mean something else


def numbers(raw: pl.Series) -> Typed:
    """Read floats. A boolean is 1 or 0, and a duration is its seconds."""
    raw = plain_scalars(raw)
    if raw.dtype.is_numeric() or raw.dtype == pl.Boolean:
        return raw.cast(pl.Float64).fill_nan(None), None
    text = raw.cast(pl.String)
    values = text.cast(pl.Float64, strict=False)
    if values.null_count() == text.null_count():
        return values.fill_nan(None), None
    text = text.str.strip_chars().replace(_POSTGRES_BOOLEANS).str.to_lowercase().replace({"true": "1", "false": "0"})
    values = text.cast(pl.Float64, strict=False)
    return values.fill_nan(None), values.is_null() & ~text.is_in(MISSING_NUMBERS).fill_null(True)


def row_weights(raw: pl.Series) -> Typed:
    """Read numbers that are finite, and not below zero."""
    values, _ = numbers(raw)
    return values, ~((values >= 0) & values.is_finite()).fill_null(False)
