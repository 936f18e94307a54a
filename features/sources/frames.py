"""Typed columns from a frame in memory, which goes the same way as a file."""

from collections.abc import Collection, Sequence
from typing import Any

import polars as pl

from ...infra.errors import DataRefused
from .columns import Column
from .derivation import Derivation
from .reading import convert, explain_absent
from .sql import FormulaFailed


def frame_columns(frame: Any) -> list[str]:
    """List the column names of a pandas, Polars or Arrow frame."""
    return [str(name) for name in getattr(frame, "column_names", None) or frame.columns]


def read_frame(
    frame: Any, columns: Sequence[Column], derivation: Derivation, optional: Collection[str]
) -> pl.DataFrame:
    """Give the typed columns, or refuse the frame with the row and the column at fault."""
    stored = derivation.stored_names(frame_columns(frame))
    plan = derivation.plan([column.name for column in columns], stored, optional)
    for raw_name in plan.absent.values():
        raise DataRefused(explain_absent("The frame", raw_name, frame_columns(frame)))
    names = [stored[name] for name in plan.read]
    raw = pl.DataFrame(frame.select(names) if hasattr(frame, "select") else frame[names])
    raw.columns = list(plan.read)
    try:
        derived = plan.apply(raw if names else pl.DataFrame(height=len(frame)))
    except FormulaFailed as failure:
        raise DataRefused(f"Row {failure.row} of the frame: {failure}") from None
    typed, misfits = convert(derived, columns)
    if misfits:
        raise DataRefused(misfits[0].explain(f"Row {misfits[0].row} of the frame"))
    return typed if columns else pl.DataFrame(height=len(frame))
