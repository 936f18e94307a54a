"""Reads numbers that a text file writes with a decimal comma, or with marks between thousands."""

from dataclasses import dataclass

import polars as pl

from ..settings.spelling import NumberMarks
from .types import Typed

PLAIN: NumberMarks = "1234.5"
DECIMAL_COMMAS: tuple[NumberMarks, ...] = ("1.234,5", "1 234,5")


@dataclass(frozen=True)
class _Notation:
    """One way of writing numbers. Each mark is a regular expression."""

    thousands: str
    decimal: str

    @property
    def pattern(self) -> str:
        whole = rf"(\d+|[1-9]\d{{0,2}}({self.thousands}\d{{3}})+)"
        fraction = rf"{self.decimal}\d+"
        return rf"^\s*[-+]?({whole}({fraction})?|{fraction})([eE][-+]?\d+)?\s*$"


_NOTATIONS: dict[NumberMarks, _Notation] = {
    "1234.5": _Notation(thousands="", decimal=r"\."),
    "1,234.5": _Notation(thousands=",", decimal=r"\."),
    "1.234,5": _Notation(thousands=r"\.", decimal=","),
    "1 234,5": _Notation(thousands=r"\s", decimal="[.,]"),
    "1'234.5": _Notation(thousands="['’]", decimal=r"\."),
}
_DIGITS_AND_MARKS = r"^\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*$"
_POINTS_BEFORE_THREE_DIGITS = r"^\s*[-+]?[1-9]\d{0,2}(\.\d{3})+\s*$"


def plain_numbers(marks: NumberMarks, text: pl.Series) -> Typed:
    """Respell numbers as plain text, and mark those that are written another way. Words stay as they are.

    >>> plain, is_misfit = plain_numbers("1.234,5", pl.Series(["4.387,5", "NA", "0.25"]))
    >>> plain.to_list(), is_misfit.to_list()
    (['4387.5', 'NA', '0.25'], [False, False, True])
    """
    if marks == PLAIN:
        return Typed(text)
    fits = is_written_as(marks, text).fill_null(False)
    without_thousands = text.str.strip_chars().str.replace_all(_NOTATIONS[marks].thousands, "")
    plain = without_thousands.str.replace(",", ".", literal=True)
    looks_like_a_number = text.str.contains(_DIGITS_AND_MARKS).fill_null(False)
    return Typed(plain.zip_with(fits, text), is_misfit=looks_like_a_number & ~fits)


def is_written_as(marks: NumberMarks, text: pl.Series) -> pl.Series:
    """Mark the values that are numbers in this way of writing them."""
    return text.str.contains(_NOTATIONS[marks].pattern)


def is_any_number(text: pl.Series) -> pl.Series:
    """Mark the values that are numbers in some way of writing them."""
    return text.str.contains("|".join(notation.pattern for notation in _NOTATIONS.values()))


def may_have_thousands_points(text: pl.Series) -> bool:
    """Say whether the values read both ways, as 4.387 does, and no value such as 0.25 settles the matter."""
    with_point = text.filter(text.str.contains(".", literal=True))
    return len(with_point) > 0 and with_point.str.contains(_POINTS_BEFORE_THREE_DIGITS).all()
