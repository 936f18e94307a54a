"""The types in which SQL sees a column, and how a value of any format is read as each of them.

A version stores these names, so that a row means the same in a text file, in Parquet, in a frame and in a request.
"""

from typing import Any

import polars as pl

from ...values.keys import key_column, key_of, plain_scalars
from ...values.labels import DEFAULT_CLASSES, click_labels
from ...values.lists import WEIGHTED_LIST, weighted_lists
from ...values.numbers import numbers
from ...values.times import instants
from ...values.types import Typed
from .column_uses import Use

BOOLEAN = "boolean"
INTEGER = "integer"
LARGE_INTEGER = "large integer"
NUMBER = "number"
TEXT = "text"
KEY = "key"  # text, in which 7.0 is "7" and True is "true"
TIME = "time"
OTHER = "other"  # such as a struct, which SQL sees as it is stored
_ZONED = "time in "  # before the name of a zone
_LIST = "list of "  # before the name of the items' type
_DTYPES: dict[str, Any] = {
    INTEGER: pl.Int64,
    "unsigned integer": pl.UInt64,
    NUMBER: pl.Float64,
    TEXT: pl.String,
    BOOLEAN: pl.Boolean,
    "date": pl.Date,
    TIME: pl.Datetime("us"),
    KEY: pl.String,
    LARGE_INTEGER: pl.Int128,
}
_MAX_VALUES_FOR_PYTHON = 500  # as in a request, for which a loop is quicker than Polars
_LEADING_ZERO = r"^0\d"  # marks a code, such as "007"


def type_of(dtype: Any) -> str:
    """Name the type of a column that is stored with one."""
    if isinstance(dtype, pl.Datetime):
        return _ZONED + dtype.time_zone if dtype.time_zone else TIME
    if dtype == WEIGHTED_LIST:
        return _LIST + TEXT
    if isinstance(dtype, pl.List | pl.Array):
        inner = type_of(dtype.inner)
        return _LIST + inner if inner in _DTYPES else OTHER
    if dtype.is_numeric() and dtype not in (pl.UInt64, pl.Int128):
        return INTEGER if dtype.is_integer() else NUMBER
    if dtype in (pl.Categorical, pl.Enum, pl.Null, pl.Binary):
        return TEXT
    return next((name for name, known in _DTYPES.items() if dtype == known), OTHER)


def type_for(uses: set[Use], stored: str) -> str | None:
    """Name the type that a column of the `stored` type must have for these uses, if they settle it."""
    if stored not in (TEXT, INTEGER, NUMBER):
        return None
    if uses == {Use.CONDITION}:
        return BOOLEAN
    if uses == {Use.SPELLED}:
        return KEY
    if uses <= {Use.SPELLED, Use.TEXT}:
        return TEXT
    if stored == TEXT:
        return None
    if Use.ROUNDED_AND_SPELLED in uses:
        return NUMBER
    # A fraction gets a wider type in its own row, so 7 is written as "7" whatever the other rows hold.
    return INTEGER if uses & {Use.SPELLED, Use.COMPUTED_AND_SPELLED} else None


def dtype_of(name: str) -> Any:
    """Give the Polars type for a name, or None for `OTHER`."""
    if name.startswith(_ZONED):
        return pl.Datetime("us", name.removeprefix(_ZONED))
    if name.startswith(_LIST):
        return pl.List(_DTYPES[name.removeprefix(_LIST)])
    return _DTYPES.get(name)


def kind_of(name: str | None) -> str:
    """Say which kind of input a client sends for a column of this type. A category may be text or a number."""
    if name and name.startswith(_LIST):
        return "list"
    return "numeric" if name == NUMBER else "categorical"


def number_type(text: pl.Series) -> str | None:
    """Name the type of a text column in which every value is a number, or give None if some value is not."""
    values, is_misfit = read_as(NUMBER, text)
    if is_misfit is not None and is_misfit.any():
        return None
    if text.is_in(["t", "f"]).any():  # SQL may compare these with 't' and 'f'
        return None
    are_all_whole = text.cast(pl.Int64, strict=False).count() == values.count()
    return INTEGER if are_all_whole else NUMBER


def read_as(type_name: str, raw: pl.Series) -> Typed:
    """Convert a column to the named type, and mark the values that are not of it."""
    dtype = dtype_of(type_name)
    if type_name == KEY and not raw.dtype.is_nested():
        return Typed(_as_keys(raw))
    if dtype is None or raw.dtype == dtype:
        return Typed(raw)
    if not raw.count():
        return Typed(pl.repeat(None, len(raw), dtype=dtype, eager=True))
    if isinstance(dtype, pl.List):
        is_plain_list = isinstance(raw.dtype, pl.List | pl.Array) and raw.dtype != WEIGHTED_LIST
        lists = raw if is_plain_list else keys_in(raw)
        return Typed(lists.cast(dtype, strict=False))
    if raw.dtype.is_nested():
        return Typed(pl.repeat(None, len(raw), dtype=dtype, eager=True), is_misfit=raw.is_not_null())
    if type_name == TEXT:
        return Typed(as_text(raw))
    if type_name == BOOLEAN:
        return _as_booleans(raw)
    if dtype.is_temporal():
        return _as_times(raw, dtype)
    return _as_numbers(raw, dtype)


def as_text(raw: pl.Series) -> pl.Series:
    """Spell scalars as a text file would hold them."""
    if isinstance(raw.dtype, pl.Datetime):
        offset = "%:z" if raw.dtype.time_zone else ""
        return raw.dt.to_string(f"%Y-%m-%d %H:%M:%S%.f{offset}")
    return key_column(raw) if raw.dtype.is_float() else plain_scalars(raw).cast(pl.String)


def keys_in(raw: pl.Series) -> pl.Series:
    """Read each value as a list of keys, without their weights. A missing value stays missing."""
    keys = weighted_lists(raw).values.list.eval(pl.element().struct["key"])
    return pl.select(pl.when(raw.is_not_null()).then(keys)).to_series()


def _as_keys(raw: pl.Series) -> pl.Series:
    """Spell values as keys. Blank text stays as it is, since `||` gives null if any part is."""
    if len(raw) <= _MAX_VALUES_FOR_PYTHON and raw.dtype == pl.String:
        texts = raw.to_list()
        spelled = [key_of(text) or text for text in texts]
        return raw if spelled == texts else pl.Series(raw.name, spelled, pl.String)
    keys = key_column(raw)
    return keys.fill_null(raw) if raw.dtype == pl.String and keys.null_count() > raw.null_count() else keys


def _as_booleans(raw: pl.Series) -> Typed:
    """Read the words that a click label may have. What is missing among numbers, such as "NA", is missing here too."""
    booleans = click_labels(DEFAULT_CLASSES, raw).values.cast(pl.Boolean)
    as_numbers, is_word = numbers(raw)
    is_missing = as_numbers.is_null() if is_word is None else as_numbers.is_null() & ~is_word
    return Typed(booleans, is_misfit=booleans.is_null() & ~is_missing)


def _as_times(raw: pl.Series, dtype: Any) -> Typed:
    times = instants(None, raw).values
    zone = getattr(dtype, "time_zone", None)  # a date has none
    local_times = times.dt.convert_time_zone(zone) if zone else times.dt.replace_time_zone(None)
    return Typed(local_times.cast(dtype), is_misfit=times.is_null() & key_column(raw).is_not_null())


def _as_numbers(raw: pl.Series, dtype: Any) -> Typed:
    """Read floats or integers. A code such as "007" is a misfit, and so is a fraction among integers."""
    if raw.dtype == pl.Float32:  # so that its 0.1 is the 0.1 that a client sends
        raw = raw.cast(pl.String)
    floats, is_misfit = numbers(raw)
    if raw.dtype == pl.String:
        is_code = raw.str.contains(_LEADING_ZERO).fill_null(False)
        is_misfit = is_code if is_misfit is None else is_misfit | is_code
    if dtype == pl.Float64:
        return Typed(floats, is_misfit)

    if raw.dtype.is_integer() or raw.dtype == pl.Boolean:
        integers = raw.cast(dtype, strict=False)
    else:
        integers = key_column(raw).cast(dtype, strict=False)  # a large id never passes through a float
    is_inexact = integers.is_null() & floats.is_not_null()
    return Typed(integers, is_misfit=is_inexact if is_misfit is None else is_misfit | is_inexact)
