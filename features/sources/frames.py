"""Typed columns from a frame in memory, which goes the same way as a file."""

from collections.abc import Collection, Sequence
from typing import Any

import polars as pl

from ...infra.errors import DataRefused
from ..settings import Source
from ..values.respelling import list_spelling_of, respell
from .columns import Column
from .derivation import Derivation
from .frame_columns import frame_column, frame_columns
from .reading import convert, explain_absent
from .sql.formula import FormulaFailed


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
    present = frame_columns(frame)
    stored_names = derivation.stored_names(present)
    plan = derivation.plan([column.name for column in columns], stored_names, optional)
    for raw_name in plan.absent.values():
        raise DataRefused(explain_absent("The frame", raw_name, present))

    raw = {name: frame_column(frame, stored_names[name]) for name in plan.read}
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


def _respelled(raw: pl.Series, source: Source) -> pl.Series:
    respelled = respell(raw, null_markers=source.null_values, list_spelling=list_spelling_of(source, raw.name))
    row = respelled.first_misfit()
    if row is not None:
        raise DataRefused(
            f'Row {row} of the frame: column "{raw.name}" holds "{raw[row][:60]}", '
            "which is not a whole list of keys. Fix the value, or pass a list."
        )
    return respelled.values
