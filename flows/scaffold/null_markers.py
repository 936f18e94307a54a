"""Recognises the text with which a file's writer marked missing values."""

import polars as pl

from ...features.values.number_marks import is_any_number
from ...features.values.times import instants
from .column_names import is_id_name
from .kinds import MOSTLY

_CERTAIN = ("\\N", "NULL", "null", "(null)", "<null>", "<NA>", "#N/A", "NaN", "nan", "NaT")
_DOUBTFUL = ("NA", "N/A", "n/a", "None", "none", "nil", "undefined", "?", "-", "--", ".")  # these may be categories


def guess_null_markers(sample: pl.DataFrame, label: str) -> tuple[str, ...]:
    """List the markers in a sample. A doubtful one counts if it stands among numbers, times or ids."""
    mean_missing: set[str] = set()
    mean_something: set[str] = set()  # `null_values` applies to every column, so one such column rules a marker out
    for text in sample.select(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String)):
        is_marker = text.is_in(_CERTAIN + _DOUBTFUL)
        markers = set(text.filter(is_marker).unique())
        if not markers:
            continue
        others = text.filter(~is_marker)
        mean_missing |= markers if _are_numbers_times_or_ids(others) else markers.intersection(_CERTAIN)
        if text.name == label and others.n_unique() == 1:  # then the marker is the other class
            mean_something |= markers
        elif "NA" in markers and _are_country_codes(others):
            mean_something.add("NA")
    return tuple(marker for marker in _CERTAIN + _DOUBTFUL if marker in mean_missing - mean_something)


def _are_numbers_times_or_ids(text: pl.Series) -> bool:
    if text.is_empty():
        return False
    most_values = MOSTLY * len(text)
    if is_any_number(text).sum() >= most_values or instants(None, text).values.count() >= most_values:
        return True
    return is_id_name(text.name) and text.str.contains(r"\d").sum() >= 0.9 * len(text)


def _are_country_codes(text: pl.Series) -> bool:
    """Recognise short codes in capitals. Among these, NA is Namibia or North America."""
    return not text.is_empty() and text.str.contains(r"^[A-Z]{2,5}$").all() and text.str.len_chars().min() == 2
