"""Values as a click label, or as a row's segments."""

import polars as pl

from ..keys import key_column, key_of
from ..settings import Classes
from .lists import weighted_lists
from .types import Typed

DEFAULT_CLASSES = Classes(positive=("1", "true", "yes", "t", "y"), negative=("0", "false", "no", "f", "n"))


def click_labels(classes: Classes, raw: pl.Series) -> Typed:
    """Read 1 or 0. Any other value, or none, does not fit."""
    spellings = {
        (key_of(word) or "").lower(): value
        for value, words in enumerate((classes.negative, classes.positive))
        for word in words
    }
    values = key_column(raw).str.to_lowercase().replace_strict(spellings, default=None, return_dtype=pl.Int8)
    return values, values.is_null()


def segment_labels(raw: pl.Series) -> Typed:
    """Read a list of distinct segments. In `{"auto": 1, "food": 0}`, the row is not in "food"."""
    items, bad = weighted_lists(raw)
    item = pl.element().struct
    return items.list.eval(item["key"].filter(item["weight"] > 0)).list.unique(maintain_order=True), bad
