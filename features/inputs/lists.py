"""`lists` inputs: any number of keys in each row, each with a weight."""

from operator import itemgetter
from typing import Any

import polars as pl

from ..values.json_values import WeightedKey, weighted_keys
from ..values.list_text import is_in_brackets, looks_printed
from ..values.lists import holds_vectors, weighted_lists
from .reader import InputReader

BRACKETS_ADVICE = "Fix the value. For text such as ['a', 'b'], set the source's `lists: {COLUMN: brackets}`."

_weight_of = itemgetter(1)
_KEY = {"$ref": "#/components/schemas/categorical"}
_PAIR = {"type": "array", "prefixItems": [{"type": "string"}, {"type": "number"}], "minItems": 2, "maxItems": 2}
_NAMED_PAIR = {
    "type": "object",
    "properties": {"key": _KEY, "weight": {"type": "number"}, "value": {"type": "number"}},
    "anyOf": [{"required": ["key", "weight"]}, {"required": ["key", "value"]}],
    "maxProperties": 2,
}


def as_items(value: Any) -> list[WeightedKey]:
    """Read a request's list of keys or of weighted keys, its object of keys and weights, or text such as "a|b"."""
    items = weighted_keys(value)
    if None in map(_weight_of, items):  # without a loop in Python, since this runs for every item
        raise TypeError("a list of keys, or an object of keys and their weights")
    return items


def find_lists_without_keys(raw: pl.Series, lists: pl.Series) -> pl.Series | None:
    """Mark vectors such as embeddings, and printed lists whose brackets would be read as part of their keys."""
    if holds_vectors(raw):
        return lists.list.len() > 0
    if raw.dtype == pl.String and looks_printed(raw):
        return is_in_brackets(raw).fill_null(False)
    return None


READER = InputReader(
    read_column=weighted_lists,
    read_value=as_items,
    json_schema={
        "description": (
            'Keys, pairs of a key and its weight, an object of keys and their weights, or text such as "a|b".'
        ),
        "anyOf": [
            {"type": "array", "items": {"anyOf": [_KEY, _PAIR, _NAMED_PAIR]}},
            {"type": "object", "additionalProperties": {"$ref": "#/components/schemas/numeric"}},
            _KEY,
        ],
    },
    expected="a list of keys",
    advice=f"{BRACKETS_ADVICE} If it is a vector, `derive` each number with ARRAY_GET, and list those under numeric.",
    find_mistakes=find_lists_without_keys,
)
