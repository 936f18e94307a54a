"""`categorical` inputs: one key in each row, such as an id or a category."""

from typing import Any

import polars as pl

from ..values.keys import key_column, key_of
from ..values.types import Typed
from .reader import InputReader


def keys(raw: pl.Series) -> Typed:
    """Read a column as keys. Every single value is one, so none is a misfit."""
    return Typed(key_column(raw))


def as_key(value: Any) -> str | None:
    """Read a request's key."""
    if isinstance(value, list | dict):
        raise TypeError("text, a number or null")
    return key_of(value)


READER = InputReader(
    read_column=keys,
    read_value=as_key,
    json_schema={"type": ["string", "number", "boolean", "null"]},
    expected="a single value",
    advice="List the column under lists.",
)
