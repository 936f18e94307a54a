"""Typed columns from a frame in memory, which goes the same way as a file."""

from collections.abc import Collection, Sequence
from typing import Any

import polars as pl

from ...infra.errors import DataRefused
from ..settings import Source
from .columns import Column
from .derivation import Derivation
from .frame_columns import frame_column, frame_columns
from .list_text import plain_lists
from .reading import convert, explain_absent
from .sql import FormulaFailed


def read_frame(
    frame: Any,
    columns: Sequence[Column],
    derivation: Derivation,
    optional: Collection[str],
    source: Source | None = None,
) -> pl.DataFrame:
    """Give the typed columns, or refuse the frame with the row and the column at fault.

    Text is read with the `source`'s null markers and list spellings, which a frame that was made from its files has.
    """
    stored = derivation.stored_names(frame_columns(frame))
    plan = derivation.plan([column.name for column in columns], stored, optional)
    for raw_name in plan.absent.values():
        raise DataRefused(explain_absent("The frame", raw_name, frame_columns(frame)))
    raw = {name: frame_column(frame, stored[name]) for name in plan.read}
    if source:
        raw = {name: _respelled(values, source) for name, values in raw.items()}
    try:
        derived = plan.apply(pl.DataFrame(raw, height=len(frame)))
    except FormulaFailed as failure:
        raise DataRefused(f"Row {failure.row} of the frame: {failure}") from None
    typed, misfits = convert(derived, columns)
    if misfits:
        raise DataRefused(misfits[0].explain(f"Row {misfits[0].row} of the frame"))
    return typed if columns else pl.DataFrame(height=len(frame))


def list_spelling(source: Source, name: str) -> str | None:
    """Say how the source writes a column's lists as text. The name may be the one before or after `rename`."""
    old_names = [old for old, new in source.rename.items() if new == name]
    names = (name, source.rename.get(name), *old_names)
    return next((source.lists[own] for own in names if own in source.lists), None)


def _respelled(values: pl.Series, source: Source) -> pl.Series:
    spelling = list_spelling(source, values.name)
    if values.dtype not in (pl.String, pl.Categorical, pl.Enum) or not (spelling or source.null_values):
        return values
    text = values.cast(pl.String)
    if source.null_values:
        text = text.replace(list(source.null_values), None)
    if not spelling:
        return text
    lists, is_malformed = plain_lists(spelling, text)
    if is_malformed is not None and len(rows := is_malformed.arg_true()):
        raise DataRefused(
            f'Row {rows[0]} of the frame: column "{values.name}" holds "{text[rows[0]][:60]}", '
            "which is not a whole list of keys. Fix the value, or pass a list."
        )
    return lists
