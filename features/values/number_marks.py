"""Numbers that a text file writes with a decimal comma, or with marks between thousands."""

import polars as pl

from ..settings.spelling import NumberMarks
from .types import Typed

PLAIN: NumberMarks = "1234.5"
DECIMAL_COMMAS: tuple[NumberMarks, ...] = ("1.234,5", "1 234,5")

# For each way of writing numbers, the patterns of the mark between thousands and of the decimal mark.
_MARKS: dict[NumberMarks, tuple[str, str]] = {
    "1234.5": ("", r"\."),
    "1,234.5": (",", r"\."),
    "1.234,5": (r"\.", ","),
    "1 234,5": (r"\s", "[.,]"),
    "1'234.5": ("['’]", r"\."),
}


def is_written_as(marks: NumberMarks, text: pl.Series) -> pl.Series:
    """Mark the values that are numbers in this way of writing them."""
    return text.str.contains(_pattern(marks))


def is_any_number(text: pl.Series) -> pl.Series:
    """Mark the values that are numbers in some way of writing them."""
    return text.str.contains("|".join(map(_pattern, _MARKS)))


def _pattern(marks: NumberMarks) -> str:
    thousands, decimal = _MARKS[marks]
    whole = rf"(\d+|[1-9]\d{{0,2}}({thousands}\d{{3}})+)"
    return rf"^\s*[-+]?({whole}({decimal}\d+)?|{decimal}\d+)([eE][-+]?\d+)?\s*$"


def may_have_thousands_points(text: pl.Series) -> bool:
    """Say whether the values read both ways, as 4.387 does, and no value such as 0.25 settles the matter."""
    with_point = text.filter(text.str.contains(".", literal=True))
    return len(with_point) > 0 and with_point.str.contains(r"^\s*[-+]?[1-9]\d{0,2}(\.\d{3})+\s*$").all()


def plain_numbers(marks: NumberMarks, text: pl.Series) -> Typed:
    """Respell the numbers, and mark those that are written another way. Other text, such as "NA", stays as it is."""
    if marks == PLAIN:
        return Typed(text)
    fits = is_written_as(marks, text).fill_null(False)
    plain = text.str.strip_chars().str.replace_all(_MARKS[marks][0], "").str.replace(",", ".", literal=True)
    is_another_way = ~fits & text.str.contains(r"^\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*$").fill_null(False)
    return Typed(plain.zip_with(fits, text), is_another_way)
