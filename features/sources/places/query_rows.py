"""Writes a database's rows as Parquet. A column's type follows from all its values, whatever batch they came in.

`pl.read_database` and pandas infer types batch by batch, so a column that starts with nulls or whole numbers would
change its type on the way.
"""

import json
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

_NATIVE_TYPES = {bool, int, float, str, bytes, datetime, date, time, timedelta}
_WEIGHTED_KEYS = pa.map_(pa.string(), pa.float64())


def write_rows(names: Sequence[str], batches: Iterable[Sequence[Sequence[Any]]], file: Path) -> int:
    """Write the batches into one file, and give the number of rows.

    Drivers do not say what types will come, so the batches wait on disk until all have.
    """
    rows = 0
    types_seen: list[set[pa.DataType]] = [set() for _ in names]
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        pieces = []
        for batch in batches:
            columns = [_as_array(values) for values in zip(*batch, strict=True)]
            for seen, column in zip(types_seen, columns, strict=True):
                seen.add(column.type)
            piece = Path(scratch) / f"{len(pieces)}.parquet"
            pq.write_table(pa.table(columns, names=names), piece, compression="lz4")
            pieces.append(piece)
            rows += len(batch)
        schema = pa.schema(
            (name, _common_type(name, seen, pieces)) for name, seen in zip(names, types_seen, strict=True)
        )
        with pq.ParquetWriter(file, schema, compression="lz4") as writer:
            for piece in pieces:
                columns = map(_cast, _read(piece).columns, schema.types, strict=True)
                writer.write_table(pa.table(list(columns), schema=schema))
                piece.unlink()
    return rows


def _as_array(values: Sequence[Any]) -> pa.Array:
    """Hold values exactly, or else as text. Decimals are always text, since their scale may differ from row to row."""
    python_types = _types_of(values)
    if python_types == {list}:
        return _as_lists(values)
    if python_types == {dict} and all(_types_of(value.values()) <= {int, float} for value in filter(None, values)):
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values, _WEIGHTED_KEYS)
    if python_types == {int, float} or (len(python_types) <= 1 and python_types <= _NATIVE_TYPES):
        with suppress(pa.ArrowException, OverflowError):
            array = pa.array(values)
            return array.cast(pa.timestamp("us", "UTC")) if getattr(array.type, "tz", None) else array
    return pa.array(map(_as_text, values), pa.string())


def _as_lists(values: Sequence[list[Any] | None]) -> pa.Array:
    items = _as_array([item for value in filter(None, values) for item in value])
    offsets = pa.array(accumulate((len(value or ()) for value in values), initial=0), pa.int32())
    return pa.ListArray.from_arrays(offsets, items, mask=pa.array([value is None for value in values]))


def _types_of(values: Iterable[Any]) -> set[type]:
    return set(map(type, values)) - {type(None)}


def _as_text(value: Any) -> str | None:
    """Spell a value as a text file would hold it."""
    match value:
        case None | str():
            return value
        case bool() | list() | dict():
            return json.dumps(value, default=_as_text, ensure_ascii=False)
        case float() if value.is_integer():
            return str(int(value))
        case Decimal():
            digits = format(value, "f")
            return digits.rstrip("0").rstrip(".") if "." in digits else digits
        case bytes() | memoryview():
            return value.hex()
        case _:
            return str(value)


def _common_type(name: str, types: set[pa.DataType], pieces: Sequence[Path]) -> pa.DataType:
    """Choose the type that holds a column's values in all pieces exactly. Text does where no other type can."""
    if len(types) <= 1:
        only = next(iter(types), pa.null())
        return pa.string() if only == pa.null() else only
    try:
        schemas = [pa.schema([(name, dtype)]) for dtype in types]
        common = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        for piece in pieces:  # a large whole number does not fit a float
            _read(piece, [name]).column(0).cast(common)
    except pa.ArrowException:
        are_lists = all(pa.types.is_list(dtype) for dtype in types - {pa.null()})
        return pa.list_(pa.string()) if are_lists else pa.string()
    return pa.string() if common == pa.binary() and pa.string() in types else common


def _cast(column: pa.ChunkedArray, target: pa.DataType) -> pa.Array | pa.ChunkedArray:
    if target == pa.string() and column.type != target:
        return pa.array(map(_as_text, column.to_pylist(maps_as_pydicts="strict")), target)
    return column.cast(target)


def _read(piece: Path, names: list[str] | None = None) -> pa.Table:
    with pq.ParquetFile(piece) as stored:
        return stored.read(names)
