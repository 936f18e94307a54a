"""Prepares a user's expectation for Great Expectations on pandas: its arguments, and the columns that it is shown."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
import polars as pl

from .comparable import as_numbers, as_text, as_times, number_of, of_one_type, time_of, value_like

Arguments = dict[str, Any]

# Families of expectations, as patterns that their names contain.
_ABOUT_TEXT = re.compile("regex|value_lengths|parseable|json_schema|strftime")
_ABOUT_SPELLING = re.compile("regex|value_lengths|strftime")
_ABOUT_SIZE = re.compile("(values|min|max|mean|median|sum|stdev)_to_be_between|z_scores|outliers|multicolumn_sum")
_ABOUT_COUNTS = re.compile("proportion_of")
_ABOUT_ORDER = re.compile("increasing|decreasing|greater_than_b")
_ABOUT_EQUALITY = re.compile("values_to_be_equal|unique_within_record")
_ABOUT_TYPE = re.compile("of_type|type_list|type_to_be")

_BOUNDS = ("min_value", "max_value")
# These hold names, patterns or values of a column. Any other argument that spells a number or a boolean is one.
_TEXT_ARGUMENT = re.compile(
    "column(_A|_B|_list|_set)?|regex.*|like_pattern.*|escape|strftime_format|value_set|value_pairs_set|values|"
    "parameter|name|id|description|notes|pattern|required"
)


@dataclass
class UnconvertibleValue(Exception):
    """A category's value that is not the number or the time that an expectation takes it for."""

    position: int
    value: str
    expected: str


def restore_types(arguments: Any, key: str = "") -> Any:
    """Restore numbers and booleans where they are meant, since the project file gives every value as text."""
    if _TEXT_ARGUMENT.fullmatch(key) and not isinstance(arguments, dict):
        return arguments
    if isinstance(arguments, dict):
        return {inner: restore_types(item, inner) for inner, item in arguments.items()}
    if isinstance(arguments, list):
        items = [restore_types(item, key) for item in arguments]
        if key == "enum":  # of a JSON schema, where 1 and "1" differ and either may be meant
            items += [item for item in arguments if item not in items]
        return items
    if not isinstance(arguments, str):
        return arguments
    number = number_of(arguments)
    if number is not None:
        return number
    return {"true": True, "false": False}.get(arguments.lower(), arguments)


def with_like_as_regex(name: str, arguments: Arguments) -> tuple[str, Arguments]:
    """Swap a LIKE expectation for its twin that takes a regex. Great Expectations has LIKE only for SQL engines."""
    if "like_pattern" not in name:
        return name, arguments
    arguments = dict(arguments)
    escape = arguments.pop("escape", None)
    if "like_pattern" in arguments:
        arguments["regex"] = regex_of_like(arguments.pop("like_pattern"), escape)
    else:
        arguments["regex_list"] = [regex_of_like(pattern, escape) for pattern in arguments.pop("like_pattern_list")]
    return name.replace("like_pattern", "regex"), arguments


def regex_of_like(pattern: str, escape: str | None) -> str:
    r"""Give a regular expression for the texts that an SQL LIKE pattern matches, with regard to case.

    >>> print(regex_of_like("a_%.!%", escape="!"))
    (?s)\Aa..*\.%\Z
    """
    parts = []
    characters = iter(pattern)
    for character in characters:
        if character != escape:
            parts.append({"%": ".*", "_": "."}.get(character, re.escape(character)))
        elif escaped := next(characters, None):
            parts.append(re.escape(escaped))
        else:
            raise ValueError(f'the pattern "{pattern}" ends in its escape character')
    return rf"(?s)\A{''.join(parts)}\Z"


def typed_alike(name: str, arguments: Arguments, columns: list[pl.Series]) -> tuple[Arguments, list[pl.Series]]:
    """Convert the arguments and the columns to the types in which this expectation compares them."""
    if _ABOUT_TEXT.search(name):
        if _ABOUT_SPELLING.search(name) and columns[0].dtype.is_temporal():
            raise ValueError(f'"{columns[0].name}" is already read as times. Its `format` is what checks its spelling')
        return arguments, [as_text(columns[0])]
    if arguments.get("value_set") is not None:
        members = _members(arguments["value_set"], columns[0])
        return arguments | {"value_set": members}, _times_as_text(columns)
    if "value_pairs_set" in arguments:
        pairs = [(_member(a, columns[0]), _member(b, columns[1])) for a, b in arguments["value_pairs_set"]]
        return arguments | {"value_pairs_set": pairs}, _times_as_text(columns)
    if partition := arguments.get("partition_object"):
        if "values" not in partition:
            return arguments, [_strictly(columns[0], as_numbers(columns[0]), "a number")]
        partition = partition | {"values": _members(partition["values"], columns[0])}
        return arguments | {"partition_object": partition}, _times_as_text(columns)
    if _ABOUT_SIZE.search(name) and not _ABOUT_COUNTS.search(name):
        return _as_magnitudes(arguments, columns)
    has_mixed_types = len({column.dtype for column in columns}) > 1
    if _ABOUT_ORDER.search(name) or (_ABOUT_EQUALITY.search(name) and has_mixed_types):
        return arguments, of_one_type(columns)
    return arguments, columns


def frames_to_try(name: str, columns: list[pl.Series], rows: int) -> Iterator[pd.DataFrame]:
    """Give the columns as pandas frames. The expectation holds if it does on any of them.

    There is more than one only for an expectation of type. The source's own type is no longer known, so a column is
    tried in every type that all its values fit.
    """
    yield pd.DataFrame({column.name: column.to_pandas() for column in columns}, index=pd.RangeIndex(rows))
    if not _ABOUT_TYPE.search(name):
        return
    column = columns[0].drop_nulls()
    if column.dtype.is_temporal():
        candidates = [column.cast(pl.Datetime("ns", "UTC")), column.cast(pl.Datetime("ns"))]
    else:
        text = as_text(column)
        candidates = [text.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64)]
        booleans = {"true": True, "false": False, "1": True, "0": False}
        candidates.append(text.replace_strict(booleans, default=None, return_dtype=pl.Boolean))
    for values in candidates:
        if not values.has_nulls():
            yield values.to_frame().to_pandas()


def _member(value: Any, column: pl.Series) -> Any:
    return _members([value], column)[0]


def _members(values: list[Any], column: pl.Series) -> list[Any]:
    """Convert the members of a set to the type that `_times_as_text` leaves the column in."""
    typed = [value_like(value, column) for value in values]
    return as_text(pl.Series(typed, dtype=column.dtype)).to_list() if column.dtype.is_temporal() else typed


def _times_as_text(columns: list[pl.Series]) -> list[pl.Series]:
    """Convert times to text, because only some of the library's expectations can find a time in a set."""
    return [as_text(column) if column.dtype.is_temporal() else column for column in columns]


def _as_magnitudes(arguments: Arguments, columns: list[pl.Series]) -> tuple[Arguments, list[pl.Series]]:
    """Convert the columns and the bounds to times or to numbers. For a category, the bounds tell which."""
    bounds = {key: arguments[key] for key in _BOUNDS if arguments.get(key) is not None}
    has_date_bounds = columns[0].dtype == pl.String and any(number_of(bound) is None for bound in bounds.values())
    if columns[0].dtype.is_temporal() or has_date_bounds:
        times = {key: time_of(bound) for key, bound in bounds.items()}
        return arguments | times, [_strictly(column, as_times(column), "a time") for column in columns]
    numbers = [_strictly(column, as_numbers(column), "a number") for column in columns]
    return arguments | {key: value_like(bound, numbers[0]) for key, bound in bounds.items()}, numbers


def _strictly(column: pl.Series, converted: pl.Series, expected: str) -> pl.Series:
    """Give a converted column, or raise if the conversion has lost a value."""
    lost = (converted.is_null() & column.is_not_null()).arg_true()
    if len(lost):
        raise UnconvertibleValue(position=lost[0], value=column[lost[0]], expected=expected)
    return converted
