"""Recognises the text with which a file's writer marked missing values."""

import polars as pl

from ...features.values.number_marks import is_any_number
from ...features.values.times import instants
from .kinds import MOSTLY, is_id_name

CERTAIN = ("\\N", "NULL", "null", "(null)", "<null>", "<NA>", "#N/A", "NaN", "nan", "NaT")
DOUBTFUL = ("NA", "N/A", "n/a", "None", "none", "nil", "undefined", "?", "-", "--", ".")  # these may be categories


def null_markers(sample: pl.DataFrame, label: str) -> tuple[str, ...]:
    """List the markers in a sample. A doubtful one counts if it stands among numbers, times or ids."""
    found: set[str] = set()
    meant: set[str] = set()
    for text in sample.select(pl.col(pl.String)):
        is_marker = text.is_in(CERTAIN + DOUBTFUL)
        markers = set(text.filter(is_marker).unique())
        if not markers:
            continue
        others = text.filter(~is_marker)
        found |= markers if _has_no_words(others) else markers.intersection(CERTAIN)
        if text.name == label and others.n_unique() == 1:  # then the marker is the other class
            meant |= markers
        elif "NA" in markers and _are_country_codes(others):
            meant.add("NA")
    return tuple(marker for marker in CERTAIN + DOUBTFUL if marker in found - meant)


def _has_no_words(text: pl.Series) -> bool:
    if text.is_empty():
        return False
    if is_any_number(text).sum() >= MOSTLY * len(text) or instants(None, text)[0].count() >= MOSTLY * len(text):
        return True
    return is_id_name(text.name) and text.str.contains(r"\d").sum() >= 0.9 * len(text)


def _are_country_codes(text: pl.Series) -> bool:
    """Among these, NA is Namibia or North America."""
    return not text.is_empty() and text.str.contains(r"^[A-Z]{2,5}$").all() and text.str.len_chars().min() == 2
