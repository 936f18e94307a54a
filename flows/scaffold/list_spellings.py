"""Recognises columns of text that hold lists."""

import polars as pl

from ...features.settings.spelling import BRACKETS
from ...features.values.list_text import is_in_brackets, looks_printed
from ...features.values.lists import LIST_SEPARATOR
from ...features.values.number_marks import is_any_number
from .kinds import MOSTLY_DECIMALS, often_contains

SAMPLE_VALUES = 20_000
# Each separator, with what its items look like. Prose has commas and spaces too, so those ask for more.
_ITEM_PATTERNS = {"\x02": ".*", "^": ".*", ";": r"[^()]*", ",": r"[^()]*", " ": r"\d+"}
_RARE_IN_PROSE = ("\x02", "^")


def guess_list_spelling(values: pl.Series) -> str | None:
    """Give a column's entry in the source's `lists`. One that holds no lists, or writes them as `a|b`, needs none."""
    if values.dtype != pl.String:
        return None
    text = values.drop_nulls().head(SAMPLE_VALUES).str.strip_chars()
    if is_in_brackets(text).sum() > len(text) / 2 and looks_printed(text):
        return BRACKETS
    if often_contains(text, LIST_SEPARATOR):
        return None
    return next((separator for separator in _ITEM_PATTERNS if _separates_keys(separator, text)), None)


def _separates_keys(separator: str, text: pl.Series) -> bool:
    """Say whether a character separates the keys of lists, and is not a part of prose, of names or of numbers."""
    if not often_contains(text, separator):
        return False
    if separator in _RARE_IN_PROSE:
        return True
    lists = text.str.strip_chars(separator).str.split(separator).list.eval(pl.element().str.strip_chars())
    first_items = lists.list.first()
    later_items = lists.list.slice(1).explode().drop_nulls()
    items = pl.concat([first_items, later_items])
    if not items.str.contains(f"^{_ITEM_PATTERNS[separator]}$").all():
        return False
    looks_like_numbers = is_any_number(text).sum() >= MOSTLY_DECIMALS * len(text)
    if looks_like_numbers and not _are_ids_of_three_digits(items, separators=len(later_items)):
        return False
    # In "Portland, OR" each part keeps to its place, while a key may come anywhere in a list.
    come_anywhere = later_items.is_in(first_items.implode()).sum() > len(later_items) / 2
    are_ids = items.str.contains(r"^\d+$").all()
    return come_anywhere or (are_ids and lists.list.len().n_unique() > 2)


def _are_ids_of_three_digits(items: pl.Series, *, separators: int) -> bool:
    """Tell `126,114,120` from a large number, whose first group is often shorter and whose others may start with 0."""
    return separators >= 100 and items.str.contains(r"^[1-9]\d\d$").all()
