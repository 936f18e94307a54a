"""The raw values that a version's derived inputs come from, kept beside typed rows so that they can be sent again."""

import json
from typing import Any

import polars as pl

from ..values.keys import plain_scalars
from ..values.lists import WEIGHTED_LIST
from ..values.types import Typed
from .columns import Column, columns_read_by
from .derivation import Derivation
from .sql.sql_types import keys_in


def as_json(raw: pl.Series) -> Typed:
    """Write each value as the JSON object `{"value": ...}`, which keeps its type whatever the file's format."""
    if raw.dtype == WEIGHTED_LIST:
        raw = keys_in(raw)
    elif raw.dtype == pl.Binary:
        raw = plain_scalars(raw)
    elif raw.dtype.is_float() and raw.is_infinite().any():  # JSON has no infinity
        raw = raw.cast(pl.String)
    return Typed(raw.to_frame("value").to_struct().struct.json_encode())


def value_in(text: str) -> Any:
    """Read back one value that `as_json` wrote."""
    return json.loads(text)["value"]


def raw_value_columns(derivation: Derivation, current: Derivation) -> list[Column]:
    """Give a column for each of a derivation's ingredients, in a source whose own derivation is `current`."""
    columns = [Column(name, "", as_json, role=None) for name in derivation.ingredients]
    return columns_read_by(Derivation(rename=derivation.rename), columns, current=current)
