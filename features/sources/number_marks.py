"""Numbers that a text file writes with a decimal comma, or with marks between thousands."""

import polars as pl

from ..settings.spelling import NumberMarks
from .columns import Typed

# For each way of writing them: what a value looks like, and the mark between thousands.
_PATTERNS: dict[NumberMarks, tuple[str, str]] = {
    "1,234.5": (r"^-?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?$", ","),
    "1.234,5": (r"^-?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?$", r"\."),
    "1 234,5": (r"^-?(\d+|\d{1,3}(\s\d{3})+)([.,]\d+)?$", r"\s"),
}


def is_written_as(marks: NumberMarks, text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.contains(_PATTERNS[marks][0])


def plain_numbers(marks: NumberMarks, text: pl.Series) -> Typed:
    """Respell the numbers, and mark those that are written another way. Other text, such as "NA", stays as it is."""
    fits = is_written_as(marks, text).fill_null(False)
    plain = text.str.strip_chars().str.replace_all(_PATTERNS[marks][1], "").str.replace(",", ".", literal=True)
    is_another_way = ~fits & text.str.contains(r"^\s*-?[\d.,]*\d\s*$").fill_null(False)
    return plain.zip_with(fits, text), is_another_way
