"""Prepares a user's expectation for Great Expectations on pandas: its arguments, and the columns that it is shown."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
import polars as pl

from .comparable import as_numbers, as_text, as_times, number_of, of_one_type, time_of, value_like

Arguments = dict[str, Any]

_OF_TEXT = re.compile("regex|value_lengths|parseable|json_schema|strftime")
_OF_SPELLING = re.compile("regex|value_lengths|strftime")
_OF_SIZE = re.compile("(values|min|max|mean|median|sum|stdev)_to_be_between|z_scores|outliers|multicolumn_sum")
_OF_COUNTS = re.compile("proportion_of")
_OF_ORDER = re.compile("increasing|decreasing|greater_than_b")
_OF_EQUALITY = re.compile("values_to_be_equal|unique_within_record")
_OF_TYPE = re.compile("of_type|type_list|type_to_be")
_BOUNDS = ("min_value", "max_value")
# These hold names, patterns or values of a column. Any other argument that spells a number or a boolean is one.
_TEXT_ARGUMENT = re.compile(
    "column(_A|_B|_list|_set)?|regex.*|like_pattern.*|escape|strftime_format|value_set|value_pairs_set|values|"
    "parameter|name|id|description|notes|pattern|required"
)


@dataclass
class Misfit(Exception):
    """A category's value that is not the number or the time that an expectation takes it for."""

    position: int
    value: str
    expected: str


def restored(arguments: Any, key: str = "") -> Any:
    """The project file gives every value as text, so numbers and booleans are restored where they are meant."""
    if _TEXT_ARGUMENT.fullmatch(key) and not isinstance(arguments, dict):
        return arguments
    if isinstance(arguments, dict):
        return {inner: restored(item, inner) for inner, item in arguments.items()}
    if isinstance(arguments, list):
        items = [restored(item, key) for item in arguments]
        if key == "enum":  # of a JSON schema, where 1 and "1" differ and either may be meant
            items += [item for item in arguments if item not in items]
        return items
    if not isinstance(arguments, str):
        return arguments
    number = number_of(arguments)
    return {"true": True, "false": False}.get(arguments.lower(), arguments) if number is None else number


def with_like_as_regex(name: str, arguments: Arguments) -> tuple[str, Arguments]:
    """Great Expectations has LIKE only for SQL engines, and each such expectation has a twin that takes a regex."""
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
    r"""A regular expression for the texts that an SQL LIKE pattern matches, with regard to case.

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
    """The arguments and the columns, in the types in which this expectation compares them."""
    if _OF_TEXT.search(name):
        if _OF_SPELLING.search(name) and columns[0].dtype.is_temporal():
            raise ValueError(f'"{columns[0].name}" is already read as times. Its `format` is what checks its spelling')
        return arguments, [as_text(columns[0])]
    if arguments.get("value_set") is not None:
        return arguments | {"value_set": _members(arguments["value_set"], columns[0])}, _for_members(columns)
    if "value_pairs_set" in arguments:
        pairs = [(*_members([a], columns[0]), *_members([b], columns[1])) for a, b in arguments["value_pairs_set"]]
        return arguments | {"value_pairs_set": pairs}, _for_members(columns)
    if partition := arguments.get("partition_object"):
        if "values" not in partition:
            return arguments, [_strictly(columns[0], as_numbers(columns[0]), "a number")]
        partition = partition | {"values": _members(partition["values"], columns[0])}
        return arguments | {"partition_object": partition}, _for_members(columns)
    if _OF_SIZE.search(name) and not _OF_COUNTS.search(name):
        return _sized(arguments, columns)
    if _OF_ORDER.search(name) or (_OF_EQUALITY.search(name) and len({column.dtype for column in columns}) > 1):
        return arguments, of_one_type(columns)
    return arguments, columns


def frames_to_try(name: str, columns: list[pl.Series], rows: int) -> Iterator[pd.DataFrame]:
    """The columns for pandas. A type holds if the values fit it, since the source's own type is no longer known."""
    yield pd.DataFrame({column.name: column.to_pandas() for column in columns}, index=pd.RangeIndex(rows))
    if not _OF_TYPE.search(name):
        return
    column = columns[0].drop_nulls()
    if column.dtype.is_temporal():
        fitting = [column.cast(pl.Datetime("ns", "UTC")), column.cast(pl.Datetime("ns"))]
    else:
        text = as_text(column)
        fitting = [text.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64)]
        truths = {"true": True, "false": False, "1": True, "0": False}
        fitting.append(text.replace_strict(truths, default=None, return_dtype=pl.Boolean))
    for values in fitting:
        if not values.has_nulls():
            yield values.to_frame().to_pandas()


def _members(values: list[Any], column: pl.Series) -> list[Any]:
    typed = [value_like(value, column) for value in values]
    return as_text(pl.Series(typed, dtype=column.dtype)).to_list() if column.dtype.is_temporal() else typed


def _for_members(columns: list[pl.Series]) -> list[pl.Series]:
    """Great Expectations finds a time in a set only in some of its expectations, so times are compared as text."""
    return [as_text(column) if column.dtype.is_temporal() else column for column in columns]


def _sized(arguments: Arguments, columns: list[pl.Series]) -> tuple[Arguments, list[pl.Series]]:
    bounds = {key: arguments[key] for key in _BOUNDS if arguments.get(key) is not None}
    of_dates = columns[0].dtype == pl.String and any(number_of(bound) is None for bound in bounds.values())
    if columns[0].dtype.is_temporal() or of_dates:
        times = {key: time_of(bound) for key, bound in bounds.items()}
        return arguments | times, [_strictly(column, as_times(column), "a time") for column in columns]
    numbers = [_strictly(column, as_numbers(column), "a number") for column in columns]
    return arguments | {key: value_like(bound, numbers[0]) for key, bound in bounds.items()}, numbers


def _strictly(column: pl.Series, converted: pl.Series, expected: str) -> pl.Series:
    lost = (converted.is_null() & column.is_not_null()).arg_true()
    if len(lost):
        raise Misfit(position=lost[0], value=column[lost[0]], expected=expected)
    return converted
