"""Applies a source's `null_values` and `lists` to text, whether it comes from a file, a frame or a request."""

from collections.abc import Collection

import polars as pl

from ..settings import Source
from .list_text import plain_lists
from .types import Typed

_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)


def respell(raw: pl.Series, *, null_markers: Collection[str] | None, list_spelling: str | None = None) -> Typed:
    """Make the null markers null, and then take the text apart into lists if the column has a `list_spelling`.

    A column that is not text stays as it is. The misfits are the values that are not a whole list of keys.

    >>> respell(pl.Series(["a^b", "NULL"]), null_markers=["NULL"], list_spelling="^").values.to_list()
    [['a', 'b'], None]
    """
    if raw.dtype not in _TEXT_TYPES or not (null_markers or list_spelling):
        return Typed(raw)
    text = raw.cast(pl.String)
    if null_markers:
        text = text.replace(list(null_markers), None)
    if list_spelling:
        return plain_lists(list_spelling, text)
    return Typed(text.cast(raw.dtype))


def list_spelling_in_file(source: Source, stored_name: str) -> str | None:
    """Find a file's column in the source's `lists`, under the name that it has in the file or after `rename`."""
    return source.lists.get(stored_name) or source.lists.get(source.rename.get(stored_name, stored_name))


def list_spelling_of(source: Source, name: str) -> str | None:
    """Find a frame's or a request's column in the source's `lists`.

    Such rows may have been copied from any of the source's files and renamed since, so former names count too.
    """
    if spelling := list_spelling_in_file(source, name):
        return spelling
    former_names = [old for old, new in source.rename.items() if new == name]
    return next((source.lists[old] for old in former_names if old in source.lists), None)
