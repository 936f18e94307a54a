"""Typed columns from a frame in memory, which goes the same way as a file."""

from collections.abc import Collection, Sequence
from typing import Any

import polars as pl

from ...infra.errors import DataRefused
from .columns import Column
from .derivation import Derivation
from .frame_columns import frame_column, frame_columns
from .reading import convert, explain_absent
from .sql import FormulaFailed


def read_frame(
    frame: Any, columns: Sequence[Column], derivation: Derivation, optional: Collection[str]
) -> pl.DataFrame:
    """Give the typed columns, or refuse the frame with the row and the column at fault."""
    stored = derivation.stored_names(frame_columns(frame))
    plan = derivation.plan([column.name for column in columns], stored, optional)
    for raw_name in plan.absent.values():
        raise DataRefused(explain_absent("The frame", raw_name, frame_columns(frame)))
    raw = pl.DataFrame({name: frame_column(frame, stored[name]) for name in plan.read}, height=len(frame))
    try:
        derived = plan.apply(raw)
    except FormulaFailed as failure:
        raise DataRefused(f"Row {failure.row} of the frame: {failure}") from None
    typed, misfits = convert(derived, columns)
    if misfits:
        raise DataRefused(misfits[0].explain(f"Row {misfits[0].row} of the frame"))
    return typed if columns else pl.DataFrame(height=len(frame))
