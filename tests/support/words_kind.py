"""A toy kind of input, `words`: text that the network takes as the list of its words, in lower case."""

import re

import polars as pl

from adloom.features.inputs import InputReader
from adloom.features.values.lists import weighted_lists

WORD = r"[a-z0-9]+"


def words(raw):
    """Read a column of text, or of words that are split already."""
    if not raw.dtype.is_nested():
        raw = raw.cast(pl.String).str.to_lowercase().str.extract_all(WORD)
    return weighted_lists(raw)


def as_words(value):
    """Read a request's text, or its list of words."""
    if value is None:
        return []
    if isinstance(value, str):
        value = re.findall(WORD, value.lower())
    if not isinstance(value, list) or not all(isinstance(word, str) for word in value):
        raise TypeError("text or a list of words")
    return [(word, 1.0) for word in value]


READER = InputReader(
    read_column=words,
    read_value=as_words,
    json_schema={"type": ["string", "array", "null"], "items": {"type": "string"}},
    expected="text",
)
