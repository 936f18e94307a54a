"""The columns of a pandas, Polars or Arrow frame, in the types that a file's columns have."""

from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from ...infra.errors import DataRefused, UsageError
from ..values.arrow import from_arrow
from ..values.json_values import column_of
from ..values.keys import key_column
from ..values.types import UNREADABLE

_MOST_STRUCT_FIELDS = 100  # Arrow gives a column of dicts a field for each key that any row has


def frame_columns(frame: Any) -> list[str]:
    """List a frame's column names. The named levels of a pandas index count as columns."""
    if isinstance(frame, pl.DataFrame):
        return frame.columns
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return frame.column_names
    if not hasattr(frame, "iloc") or not hasattr(frame, "columns"):
        raise UsageError(f"The rows are a {type(frame).__name__}. Pass a pandas or Polars DataFrame or an Arrow Table.")
    names = [str(name) for name in frame.columns]
    levels = [str(level) for level in frame.index.names if level is not None]
    return names + [level for level in levels if level not in names]


def frame_column(frame: Any, name: str) -> pl.Series:
    """Give one of the `frame_columns`."""
    if isinstance(frame, pl.DataFrame):
        return _from_polars(frame[name])
    names = frame_columns(frame)
    if names.count(name) > 1:
        raise DataRefused(f'The frame has the column "{name}" more than once. Drop or rename all but one.')
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return from_arrow(frame.field(name), frame[name])
    position = names.index(name)
    if position < len(frame.columns):
        return _from_pandas(name, frame.iloc[:, position])
    level = next(level for level in frame.index.names if str(level) == name)
    return _from_pandas(name, frame.index.get_level_values(level).to_series())


def _from_polars(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Object:
        return _from_objects(values.name, values.to_list())
    if isinstance(values.dtype, pl.BaseExtension):
        table = values.to_frame().to_arrow()
        return from_arrow(table.field(0), table[0])
    return values


def _from_pandas(name: str, values: Any) -> pl.Series:
    """Convert through Arrow where that keeps each value as it is, and otherwise object by object."""
    if values.dtype != object or _is_of_one_type(values.dropna().tolist()):
        with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
            array = pa.array(values, from_pandas=True)
            column = from_arrow(pa.field(name, array.type), array)
            if column.dtype != UNREADABLE:
                return column
    return _from_objects(name, values.astype(object).where(values.notna(), None).tolist())


def _is_of_one_type(objects: list[Any]) -> bool:
    """Say whether Arrow would hold each object as it is, and not in a form that its neighbours decide."""
    types = set(map(type, objects))
    if types == {dict}:
        return len(set().union(*objects)) <= _MOST_STRUCT_FIELDS
    return len(types) <= 1 and Decimal not in types


def _from_objects(name: str, objects: list[Any]) -> pl.Series:
    """Read each object by itself, as a value in JSON Lines is read."""
    return column_of(name, [_as_json(value) for value in objects])


def _as_json(value: Any) -> Any:
    """Convert a Python or NumPy object to the value that a JSON file would hold for it."""
    match value:
        case np.floating():  # through text, so that a float32's 0.1 is 0.1
            return float(str(value))
        case np.number() | np.bool_() | np.str_():
            return _as_json(value.item())
        case None | str() | int() | float():
            return value
        case np.ndarray() | list() | tuple() | set() | frozenset():
            return [_as_json(item) for item in value]
        case dict():
            return {str(_as_json(key)): _as_json(weight) for key, weight in value.items()}
        case Decimal():
            return None if value.is_nan() else format(value, "f")
        case bytes() | timedelta():
            return key_column(pl.Series([value]))[0]
        case date() | time():
            return value.isoformat()
        case _:
            return str(value)
