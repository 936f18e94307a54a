"""Brings a column and the values that a user compares it with to one type.

The project file gives every value as text, and a category is text whatever its source held. Compared as they are,
`1` would not equal the category "1", and "10" would be less than "9".
"""

from datetime import UTC, datetime
from typing import Any

import polars as pl

from ...values.keys import key_column, key_of

_BOOLEAN_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0}
_TIME_TEXT = "%Y-%m-%d %H:%M:%S%.f"


def number_of(value: Any) -> int | float | None:
    """Give the number that a value spells, or None."""
    text = str(value).strip()
    try:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        return None


def time_of(value: Any) -> datetime:
    """Give the time that a value spells in ISO 8601. No zone means UTC, as in a source."""
    try:
        time = datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f'"{value}" is not an ISO 8601 time, such as 2026-01-31 or 2026-01-31T12:00:00Z') from None
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def value_like(value: Any, column: pl.Series) -> Any:
    """Convert a user's value to the type of a column."""
    if value is None:
        return None
    if isinstance(value, list | tuple | set | dict):
        raise ValueError(f'{value} is not a single value of "{column.name}"')
    if column.dtype.is_temporal():
        return time_of(value)
    if not column.dtype.is_numeric():
        return key_of(value) or ""
    number = _BOOLEAN_WORDS.get(str(value).lower(), number_of(value))
    if number is None:
        raise ValueError(f'"{column.name}" is read as numbers (a click label as 0 and 1), and "{value}" is not one')
    return number


def as_text(column: pl.Series) -> pl.Series:
    """Convert a column to text. Numbers are spelt as keys are, so 7.0 becomes "7"."""
    if column.dtype.is_temporal():
        return column.dt.to_string(_TIME_TEXT)
    return key_column(column).alias(column.name)


def as_numbers(column: pl.Series) -> pl.Series:
    """Read text as numbers, with null where it is not one. Whole numbers stay exact, and other columns as they are."""
    if column.dtype != pl.String:
        return column
    floats = column.cast(pl.Float64, strict=False)
    integers = column.cast(pl.Int64, strict=False)
    return integers if integers.null_count() == floats.null_count() else floats


def as_times(column: pl.Series) -> pl.Series:
    """Read ISO 8601 text as times, with null where it is not one. Other columns stay as they are."""
    if column.dtype != pl.String:
        return column
    times = {}
    for text in column.drop_nulls().unique():
        try:
            times[text] = time_of(text)
        except ValueError:
            continue
    return column.replace_strict(times, default=None, return_dtype=pl.Datetime("us", "UTC"))


def numbers_if_all_are(column: pl.Series) -> pl.Series:
    """Read text as numbers, unless that would lose a value."""
    numbers = as_numbers(column)
    return numbers if numbers.null_count() == column.null_count() else column


def of_one_type(columns: list[pl.Series]) -> list[pl.Series]:
    """Convert columns that are compared with each other: to times if one holds times, else to numbers or to text."""
    convert = as_times if any(column.dtype.is_temporal() for column in columns) else as_numbers
    converted = [convert(column) for column in columns]
    if all(new.null_count() == old.null_count() for new, old in zip(converted, columns, strict=True)):
        return converted
    return [as_text(column) for column in columns]


def keys_of_lists(column: pl.Series) -> pl.Series:
    """Drop the weights of a list column."""
    if isinstance(column.dtype, pl.List) and isinstance(column.dtype.inner, pl.Struct):
        return column.list.eval(pl.element().struct.field("key"))
    return column


def lists_as_text(column: pl.Series) -> pl.Series:
    """Write each list as text such as "a|b", and an empty one as null. Other columns stay as they are."""
    if not isinstance(column.dtype, pl.List):
        return column
    return keys_of_lists(column).list.join("|").replace("", None)
