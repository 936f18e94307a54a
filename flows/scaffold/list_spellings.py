"""Recognises columns of text that hold lists."""

import polars as pl

from ...features.settings.spelling import BRACKETS
from ...features.values.list_text import is_in_brackets, looks_printed
from ...features.values.lists import LIST_SEPARATOR
from ...features.values.number_marks import is_any_number
from .kinds import LIST_SHARE, MOSTLY_DECIMALS

SAMPLE_VALUES = 20_000
# Each separator, with what its items look like. Prose has commas and spaces too, so those ask for more.
_ITEMS = {"\x02": ".*", "^": ".*", ";": r"[^()]*", ",": r"[^()]*", " ": r"\d+"}
_RARE_IN_PROSE = ("\x02", "^")


def list_spelling(values: pl.Series) -> str | None:
    """Give a column's entry in the source's `lists`. One that holds no lists, or writes them as `a|b`, needs none."""
    if values.dtype != pl.String:
        return None
    text = values.drop_nulls().head(SAMPLE_VALUES).str.strip_chars()
    if is_in_brackets(text).sum() > len(text) / 2 and looks_printed(text):
        return BRACKETS
    if _is_common(LIST_SEPARATOR, text):
        return None
    return next((separator for separator in _ITEMS if _separates_keys(separator, text)), None)


def _is_common(separator: str, text: pl.Series) -> bool:
    return text.str.contains(separator, literal=True).sum() > LIST_SHARE * len(text)


def _separates_keys(separator: str, text: pl.Series) -> bool:
    if not _is_common(separator, text):
        return False
    if separator in _RARE_IN_PROSE:
        return True
    lists = text.str.strip_chars(separator).str.split(separator).list.eval(pl.element().str.strip_chars())
    first = lists.list.first()
    later = lists.list.slice(1).explode().drop_nulls()
    if not pl.concat([first, later]).str.contains(f"^{_ITEMS[separator]}$").all():
        return False
    if is_any_number(text).sum() >= MOSTLY_DECIMALS * len(text) and not _are_ids_of_three_digits(first, later):
        return False
    # In "Portland, OR" each part keeps to its place, while a key may come anywhere in a list.
    is_anywhere = later.is_in(first.implode()).sum() > len(later) / 2
    are_ids = later.str.contains(r"^\d+$").all() and first.str.contains(r"^\d+$").all()
    return is_anywhere or (are_ids and lists.list.len().n_unique() > 2)


def _are_ids_of_three_digits(first: pl.Series, later: pl.Series) -> bool:
    """Tell `126,114,120` from a large number, whose first group is often shorter and whose others may start with 0."""
    return len(later) >= 100 and pl.concat([first, later]).str.contains(r"^[1-9]\d\d$").all()
