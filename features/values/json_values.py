"""Reads decoded JSON values, as JSON Lines files, requests and pandas columns of objects have them."""

from contextlib import suppress
from typing import Any

import polars as pl

from .keys import key_column, key_of
from .lists import LIST_SEPARATOR, WEIGHTED_LIST

WeightedKey = tuple[str, float | None]  # the weight is None where the item is malformed

_FLOAT_LIMIT = 1 << 1000  # JSON's integers have no bound, and `float` overflows a little above this


def column_of(name: str, values: list[Any]) -> pl.Series:
    """Make a column of text from JSON values or, if any value is nested, a column of weighted lists."""
    types = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, list | dict) for kind in types):
        return pl.Series(name, [None if value is None else _as_structs(value) for value in values], WEIGHTED_LIST)
    if types <= {str}:
        return pl.Series(name, values, pl.String)
    if types in ({int}, {float}):
        with suppress(TypeError, OverflowError):  # an integer beyond 64 bits
            return key_column(pl.Series(name, values, pl.Int64 if int in types else pl.Float64))
    return pl.Series(name, [value if isinstance(value, str) else key_of(value) for value in values], pl.String)


def weighted_keys(value: Any) -> list[WeightedKey]:
    """Read one JSON value as a list of keys with weights. Empty keys are left out.

    A malformed item gets the weight None, so that the caller can refuse it and say where it is.

    >>> weighted_keys("auto|food"), weighted_keys({"auto": 0.5, "food": None})
    ([('auto', 1.0), ('food', 1.0)], [('auto', 0.5)])
    >>> weighted_keys([7, ["auto", 2], {"key": "food", "weight": 0.5}, ["toys", "many"]])
    [('7', 1.0), ('auto', 2.0), ('food', 0.5), ("['toys', 'many']", None)]
    """
    if isinstance(value, dict):
        # A struct is written with a null for each key that the row does not have.
        pairs = [(key_of(key) or "", _as_weight(weight)) for key, weight in value.items() if weight is not None]
    else:
        items = value if isinstance(value, list) else (key_of(value) or "").split(LIST_SEPARATOR)
        pairs = [_read_pair(item) if isinstance(item, list | dict) else (key_of(item) or "", 1.0) for item in items]
    return [pair for pair in pairs if pair[0] or pair[1] is None]


def _read_pair(item: list[Any] | dict[str, Any]) -> WeightedKey:
    """Read an item such as `["auto", 0.5]` or `{"key": "auto", "weight": 0.5}`."""
    match item:
        case {"key": key, "weight": number} | {"key": key, "value": number} | [str(key), number] if len(item) == 2:
            weight = _as_weight(number)
            if weight is not None and not isinstance(key, list | dict):
                return key_of(key) or "", weight
    return str(item), None


def _as_weight(value: Any) -> float | None:
    if isinstance(value, float):
        return value
    if isinstance(value, int) and abs(value) < _FLOAT_LIMIT:
        return float(value)
    return None


def _as_structs(value: Any) -> list[dict[str, Any]]:
    return [{"key": key, "weight": weight} for key, weight in weighted_keys(value)]
