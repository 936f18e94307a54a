"""Reads values as labels: one of two classes, or a row's segments."""

import polars as pl

from ..settings import Classes
from .booleans import FALSE_WORDS, TRUE_WORDS
from .keys import key_column, key_of
from .lists import weighted_lists
from .types import Typed

DEFAULT_CLASSES = Classes(positive=TRUE_WORDS, negative=FALSE_WORDS)


def click_labels(classes: Classes, raw: pl.Series) -> Typed:
    """Read the positive class as 1 and the negative as 0, in any case. Any other value, or none, is a misfit."""
    label_by_word = dict.fromkeys(map(_lower_case_key, classes.negative), 0)
    label_by_word |= dict.fromkeys(map(_lower_case_key, classes.positive), 1)
    words = key_column(raw).str.to_lowercase()
    labels = words.replace_strict(label_by_word, default=None, return_dtype=pl.Int8)
    return Typed(labels, is_misfit=labels.is_null())


def segment_labels(raw: pl.Series) -> Typed:
    """Read each value as a list of distinct segments. In `{"auto": 1, "food": 0}`, the row is not in "food"."""
    lists, is_misfit = weighted_lists(raw)
    item = pl.element().struct
    segments = lists.list.eval(item["key"].filter(item["weight"] > 0))
    return Typed(segments.list.unique(maintain_order=True), is_misfit)


def _lower_case_key(word: str) -> str:
    return (key_of(word) or "").lower()
