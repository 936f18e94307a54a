"""A source's `derive` and `where`, in Polars' SQL."""

from itertools import combinations

import polars as pl

from ...infra.errors import UsageError
from .columns import numbers

MAX_UNTYPED = 8  # text columns in one expression whose type is tried both ways


def parse(text: str) -> pl.Expr:
    try:
        return pl.sql_expr(text)
    except pl.exceptions.PolarsError as error:
        raise UsageError(f'The source\'s SQL "{text}" is wrong: {error}') from None


def columns_in(text: str) -> list[str]:
    return list(dict.fromkeys(parse(text).meta.root_names()))


def evaluate(frame: pl.DataFrame, text: str) -> pl.Series:
    """Text files have no types. A column whose values are all numbers counts as numbers, unless the SQL needs text."""
    expression, numeric = parse(text), {}
    for name in columns_in(text):
        values, bad = numbers(frame[name]) if frame[name].dtype == pl.String else (None, None)
        if values is not None and (bad is None or not bad.any()) and not frame[name].str.contains(r"^0\d").any():
            whole = frame[name].cast(pl.Int64, strict=False)
            exact = whole.count() == values.count() and "/" not in text  # SQL may divide whole numbers without a rest
            numeric[name] = (whole if exact else values).alias(name)
    sizes = range(len(numeric), -1, -1) if len(numeric) <= MAX_UNTYPED else (len(numeric), 0)
    failure = None
    for chosen in (chosen for size in sizes for chosen in combinations(numeric.values(), size)):
        try:
            return frame.with_columns(chosen).with_columns(_value=expression)["_value"]
        except pl.exceptions.PolarsError as error:
            failure = failure or error
    raise pl.exceptions.ComputeError(f'"{text}" fails on its values: {failure}')
