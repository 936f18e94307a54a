"""Says in which roles a column of each type can be read: as a number, a key, a list or a time.

The answer is the same for a file, a frame and the result of `derive`.
"""

from typing import Any, Literal, NamedTuple

import polars as pl

from ..settings import RESERVED_PREFIX

Role = Literal["number", "key", "list", "time"]


class Typed(NamedTuple):
    """A column in the type that was asked for, with a mask of its misfits: the values that are not of that type."""

    values: pl.Series
    is_misfit: pl.Series | None = None  # None says that every value fits, without the cost of a mask

    def first_misfit(self) -> int | None:
        """Give the position of the first misfit, or None if every value fits."""
        if self.is_misfit is None:
            return None
        positions = self.is_misfit.arg_true()
        return positions[0] if len(positions) else None


# A column of a type that has no reading is a struct with this one field, which holds the name of that type.
UNREADABLE = pl.Struct({RESERVED_PREFIX + "unreadable": pl.String})

_EVERY_ROLE: tuple[Role, ...] = ("number", "key", "list", "time")
_ROLES: dict[Any, tuple[Role, ...]] = {
    pl.Null: _EVERY_ROLE,
    pl.String: _EVERY_ROLE,
    pl.Categorical: _EVERY_ROLE,
    pl.Enum: _EVERY_ROLE,
    pl.Binary: _EVERY_ROLE,
    pl.Boolean: ("number", "key", "list"),
    pl.Duration: ("number", "key", "list"),
    pl.Date: ("key", "list", "time"),
    pl.Datetime: ("key", "list", "time"),
    pl.Time: ("key", "list"),
}

# The names by which the two fields of a list's items are told apart.
_KEY_NAMES = {"key", "id", "name", "label", "segment", "tag", "item", "category", "index"}
_WEIGHT_NAMES = {"weight", "value", "score", "count", "probability", "confidence", "w"}


def roles_of(dtype: Any) -> tuple[Role, ...]:
    """List the roles in which a column of this type can be read. Single values may still not fit.

    >>> roles_of(pl.Date), roles_of(pl.Map(pl.String, pl.Float64)), roles_of(pl.List(pl.List(pl.Int64)))
    (('key', 'list', 'time'), ('list',), ())
    """
    if dtype.is_numeric():
        return _EVERY_ROLE
    if dtype.is_nested():
        return ("list",) if _is_list_of_keys(dtype) else ()
    return _ROLES.get(dtype.base_type(), ())


def can_read(dtype: Any) -> bool:
    """Say whether a column of this type can be read in any role."""
    return bool(roles_of(dtype))


def key_and_weight(item: pl.Struct) -> tuple[str, str]:
    """Name the key and the weight among two fields: by their names, else by their types, else by their order."""

    def likeness_to_a_weight(field: pl.Field) -> tuple[bool, ...]:
        last_word = field.name.lower().rpartition("_")[2]
        has_fractions = field.dtype.is_float() or field.dtype.is_decimal()
        return last_word in _WEIGHT_NAMES, last_word not in _KEY_NAMES, _is_weight(field.dtype), has_fractions

    key, weight = sorted(item.fields, key=likeness_to_a_weight)
    if _is_weight(key.dtype) and not _is_weight(weight.dtype) and key.name.lower() not in _KEY_NAMES:
        return weight.name, key.name  # as in {value: "auto", share: 0.5}
    return key.name, weight.name


def is_wrapped_list(dtype: pl.Struct) -> bool:
    """Say whether a struct holds only a list, as BigQuery's tables do that were loaded from Parquet."""
    return len(dtype.fields) == 1 and isinstance(dtype.fields[0].dtype, pl.List)


def is_spark_vector(dtype: pl.Struct) -> bool:
    """Say whether a struct is a vector of Spark ML, which may be sparse or dense in each row."""
    return dtype.to_schema().keys() == {"type", "size", "indices", "values"}


def _is_list_of_keys(dtype: Any) -> bool:
    if dtype == UNREADABLE:
        return False
    if isinstance(dtype, pl.Map):
        return _is_key(dtype.key) and _is_key(dtype.value)
    if isinstance(dtype, pl.Struct):
        if is_wrapped_list(dtype):
            return _is_list_of_keys(dtype.fields[0].dtype)
        return is_spark_vector(dtype) or all(_is_weight(field.dtype) for field in dtype.fields)
    item = dtype.inner
    if isinstance(item, pl.Struct) and item != UNREADABLE:
        return len(item.fields) in (1, 2) and all(_is_key(field.dtype) for field in item.fields)
    return _is_key(item)


def _is_key(dtype: Any) -> bool:
    return "key" in roles_of(dtype)


def _is_weight(dtype: Any) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)
