"""Converts Arrow columns to Polars. `pl.from_arrow` refuses some types, misreads some and panics on others."""

from functools import cache
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from .keys import uuid_text
from .types import UNREADABLE

_PANDAS_EXTENSIONS = (b"pandas.period", b"pandas.interval")  # whose stored numbers mean nothing alone
_TEXTS = (pa.string(), pa.large_string(), pa.string_view())
_OTHER_PLAIN_TYPES = (pa.null(), pa.bool_(), pa.float32(), pa.float64(), pa.date32(), pa.binary(), pa.large_binary())
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


def from_arrow(field: pa.Field, values: pa.Array | pa.ChunkedArray) -> pl.Series:
    """Convert a column to a type that `types.roles_of` knows, or else to `UNREADABLE`."""
    extension = (field.metadata or {}).get(b"ARROW:extension:name")  # of a type that pyarrow has not been told of
    if extension in _PANDAS_EXTENSIONS:
        return unreadable(field.name, extension.decode(), values)
    chunks = [values]
    if isinstance(values, pa.ChunkedArray):
        chunks = values.chunks or [values.combine_chunks()]  # an empty column may have no chunk to take a type from
    try:
        return pl.Series(field.name, pa.chunked_array(map(_to_plain, chunks)))
    except _UnreadableType:
        return unreadable(field.name, str(field.type), values)


def is_plain(field: pa.Field) -> bool:
    """Say whether a field is of one of the everyday types, which Polars takes as they are meant."""
    stored = field.type
    if b"ARROW:extension:name" in (field.metadata or {}):
        return False
    match stored:
        case pa.ListType() | pa.LargeListType():
            return is_plain(stored.value_field)
        case pa.StructType():
            return stored.num_fields > 0 and all(map(is_plain, stored))
        case pa.DictionaryType():
            return stored.value_type in _TEXTS
        case pa.TimestampType():
            return not stored.tz or _is_known_zone(stored.tz)
        case pa.Decimal128Type():
            return stored.scale >= 0
    return stored in _TEXTS or stored in _OTHER_PLAIN_TYPES or pa.types.is_integer(stored)


def unreadable(name: str, type_name: str, values: pa.Array | pa.ChunkedArray) -> pl.Series:
    """Stand in for a column whose type has no reading. It is refused only where a project asks for its values."""
    stand_in = pl.struct(pl.lit(type_name).alias(UNREADABLE.fields[0].name))
    return pl.select(pl.when(pl.Series(values.is_valid())).then(stand_in).alias(name)).to_series()


class _UnreadableType(Exception):
    """A type, or one inside it, has no reading."""


def _to_plain(values: Any) -> pa.Array:
    """Convert an array, and every array inside it, to types that Polars takes as they are meant."""
    stored = values.type
    match stored:
        case pa.UuidType():
            return uuid_text(pl.Series(values.storage)).to_arrow()
        case pa.Bool8Type():
            return values.storage.cast(pa.bool_())
        case pa.BaseExtensionType() if stored.extension_name.encode() not in _PANDAS_EXTENSIONS:
            return _to_plain(values.storage)
        case pa.BaseExtensionType() | pa.UnionType():
            raise _UnreadableType
        case pa.DictionaryType() if stored.value_type not in _TEXTS:
            return _to_plain(values.dictionary).take(values.indices)
        case pa.RunEndEncodedType():
            return _to_plain(pc.call_function("run_end_decode", [values]))
        case pa.TimestampType() if stored.tz and not _is_known_zone(stored.tz):
            return values.cast(pa.timestamp(stored.unit, "UTC"))  # the same instants
        case pa.Decimal256Type():
            return _decimals_as_text(values)
        case pa.Decimal128Type() if stored.scale < 0:
            return _decimals_as_text(values)
        case pa.MapType():
            keys = _to_plain(values.keys)
            weights = _to_plain(values.items)
            offsets = pa.array(values.offsets.to_numpy())  # pyarrow takes no mask with the offsets of a slice
            return pa.MapArray.from_arrays(offsets, keys, weights, mask=values.is_null())
        case pa.StructType() if stored.num_fields:
            fields = [_to_plain(field) for field in values.flatten()]
            return pa.StructArray.from_arrays(fields, stored.names, mask=values.is_null())
        case pa.StructType():
            return pa.nulls(len(values))
    if isinstance(stored, _LISTS):
        return _to_plain_lists(values)
    if pa.types.is_interval(stored):
        raise _UnreadableType
    return values


def _to_plain_lists(lists: Any) -> pa.Array:
    """Rebuild any kind of list around its converted items. Not every kind has offsets, but each has lengths."""
    lengths = pc.call_function("list_value_length", [lists])
    ends = pc.call_function("cumulative_sum", [lengths.fill_null(0).cast(pa.int64())])
    offsets = pa.concat_arrays([pa.array([0], pa.int64()), ends])
    return pa.LargeListArray.from_arrays(offsets, _to_plain(lists.flatten()), mask=lists.is_null())


def _decimals_as_text(values: pa.Array) -> pa.Array:
    """Spell decimals that may have more than 38 digits, such as BigQuery's BIGNUMERIC."""
    texts = [None if value is None else format(value, "f") for value in values.to_pylist()]
    return pa.array(texts, pa.string())


@cache
def _is_known_zone(zone: str) -> bool:
    """Say whether Polars knows a zone. It knows names and whole hours, but not an offset such as +05:30."""
    try:
        pl.Series(pa.array([], pa.timestamp("us", zone)))
    except pl.exceptions.ComputeError:
        return False
    return True
