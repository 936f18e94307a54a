"""One SQL expression of a source's `derive` or `where`, run by Polars.

The same row may come as text, as typed Parquet or as JSON, and must get the same result each time. So a formula fixes
the type in which it sees each column when it first meets rows, and converts every later batch to those types.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import combinations

import numpy as np
import polars as pl

from ....infra.errors import UsageError
from ....infra.settings import Section
from ...settings import RESERVED_PREFIX
from .column_uses import uses_of
from .sql_types import (
    BOOLEAN,
    INTEGER,
    LARGE_INTEGER,
    NUMBER,
    TEXT,
    TIME,
    as_text,
    number_type,
    read_as,
    type_for,
    type_of,
)

_MAX_UNTYPED = 8  # text columns in one expression whose type is tried both ways
_ROWS_TRIED_ALONE = 8
EXACT_FLOATS = 2**53  # from here on, a float cannot hold every whole number
_CLOCK = re.compile(r"\b(now\s*\(|current_date\b|current_time(stamp)?\b|localtime(stamp)?\b)", re.IGNORECASE)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_VALUE = RESERVED_PREFIX + "value"
_ROW = RESERVED_PREFIX + "row_number"

# For a value that is not of its column's type, the types to try in order. Text comes last, and holds any value.
_WIDER_TYPES = {INTEGER: [LARGE_INTEGER, NUMBER], NUMBER: [LARGE_INTEGER], BOOLEAN: [INTEGER, NUMBER]}
_WIDER_TYPES_IN_FORMAT_2 = {INTEGER: [NUMBER]}

Types = dict[str, str]  # by column, a name from `sql_types`


class FormulaFailed(Exception):
    """The SQL cannot be computed for a row, which is counted from 0 in the frame that it was given."""

    def __init__(self, sql: str, row: int, cause: Exception) -> None:
        super().__init__(f'"{sql}" fails on its values: {str(cause).splitlines()[0]}')
        self.row = row


class Formula(Section):
    """An expression, and the type in which it sees each column. With those, a row's value depends on that row alone."""

    sql: str
    types: Types | None = None  # None until it has seen rows
    text_columns: tuple[str, ...] = ()  # whose types are to be chosen as in a text file, whatever they come as
    # Bundle format 2 chose types by the values alone, and not by their uses, so its keys may be such as "7.0/3.0".
    is_typed_by_values: bool = False

    @property
    def expression(self) -> pl.Expr:
        return _parse(self.sql)

    @property
    def columns(self) -> tuple[str, ...]:
        return _columns_in(self.sql)

    @property
    def reads_the_clock(self) -> bool:
        """Whether the SQL asks for the present time, and so gives other results later."""
        return _CLOCK.search(_QUOTED.sub("", self.sql)) is not None

    def fitted(self, sample: pl.DataFrame) -> Formula:
        """Choose the types, unless it has them. Text counts as numbers where it can, unless the SQL needs text."""
        if self.types is not None:
            return self
        texts = [as_text(sample[name]).alias(name) for name in self.text_columns if not sample[name].dtype.is_nested()]
        sample = sample.with_columns(texts)
        candidates = list(self._candidate_types(sample))
        for types in candidates:
            typed, misfit_masks = _read_columns(sample, types)
            fitting_rows = typed.filter(~pl.any_horizontal(misfit_masks)) if misfit_masks else typed
            with suppress(pl.exceptions.PolarsError):
                self._compute(fitting_rows)
                return self._with_types(types)
        # Some value is at fault. The types that the first row accepts let `evaluate` name it.
        for types in candidates:
            with suppress(pl.exceptions.PolarsError):
                first_row, _ = _read_columns(sample.head(1), types)
                self._compute(first_row)
                return self._with_types(types)
        return self._with_types(candidates[0])

    def evaluate(self, frame: pl.DataFrame) -> pl.Series:
        """Give a value for each row, or raise `FormulaFailed` for the first row that has none.

        >>> Formula(sql="CONCAT(site, '/', slot)").evaluate(pl.DataFrame({"site": ["news"], "slot": [3.0]})).item()
        'news/3'
        """
        types = self.fitted(frame).types or {}
        try:
            return self._evaluate(frame, types)
        except pl.exceptions.PolarsError as error:
            raise self._first_failure(frame, types, error) from None

    def reads_other_rows(self, sample: pl.DataFrame) -> bool:
        """Tell whether rows get other values alone than together, as they do from AVG or LAG."""
        together = self.evaluate(sample)
        if sample.is_empty():
            return False
        rows = np.unique(np.linspace(0, len(sample) - 1, _ROWS_TRIED_ALONE).astype(int)).tolist()
        return not all(_are_alike(together.slice(row, 1), self.evaluate(sample.slice(row, 1))) for row in rows)

    def _with_types(self, types: Types) -> Formula:
        return Formula(sql=self.sql, types=types, is_typed_by_values=self.is_typed_by_values)

    def _first_failure(self, frame: pl.DataFrame, types: Types, cause: Exception) -> FormulaFailed:
        """Find the first row that fails by bisection, since Polars' errors name none."""
        start = 0
        end = len(frame)
        while end - start > 1:
            middle = (start + end) // 2
            try:
                self._evaluate(frame[start:middle], types)
                start = middle
            except pl.exceptions.PolarsError as error:
                end = middle
                cause = error
        return FormulaFailed(self.sql, row=start, cause=cause)

    def _evaluate(self, frame: pl.DataFrame, types: Types) -> pl.Series:
        """Compute every row. A value that is not of its column's type gets a wider one, in its own row alone."""
        typed, misfit_masks = _read_columns(frame, types, keeps_large_integers=not self.is_typed_by_values)
        if not misfit_masks:
            return self._compute(typed)

        # Rows that need the same types are computed together, and then put back in order.
        row_types = pl.DataFrame([self._row_types(frame[mask.name], mask, types[mask.name]) for mask in misfit_masks])
        parts: list[pl.Series] = []
        positions: list[pl.Series] = []
        for group in row_types.with_row_index(_ROW).partition_by(row_types.columns):
            group_types = types | group.drop(_ROW).row(0, named=True)
            typed_group, _ = _read_columns(frame.gather(group[_ROW]), group_types)
            parts.append(self._compute(typed_group))
            positions.append(group[_ROW])
        if len({part.dtype for part in parts}) > 1:  # text holds each exactly, where a float would not
            parts = [part.cast(pl.List(pl.String)) if part.dtype.is_nested() else as_text(part) for part in parts]
        return pl.concat(parts).gather(pl.concat(positions).arg_sort())

    def _compute(self, typed: pl.DataFrame) -> pl.Series:
        values = typed.select_seq(self.expression).to_series()
        if len(values) != len(typed):  # a constant, which `with_columns` repeats for each row
            return typed.with_columns(self.expression)[_VALUE]
        return values

    def _row_types(self, raw: pl.Series, is_misfit: pl.Series, usual_type: str) -> pl.Series:
        """Name each row's type: the usual one where its value fits, and else the first wider one that holds it."""
        if raw.dtype.is_nested():
            raise pl.exceptions.SchemaError(f'"{raw.name}" must be a single value')
        wider_types = _WIDER_TYPES_IN_FORMAT_2 if self.is_typed_by_values else _WIDER_TYPES
        choice = pl.when(~is_misfit).then(pl.lit(usual_type))
        for wider_type in wider_types.get(usual_type, []):
            is_still_misfit = read_as(wider_type, raw).is_misfit
            fits = pl.lit(True) if is_still_misfit is None else ~is_still_misfit
            choice = choice.when(fits).then(pl.lit(wider_type))
        return pl.select(choice.otherwise(pl.lit(TEXT)).alias(raw.name)).to_series()

    def _candidate_types(self, sample: pl.DataFrame) -> Iterator[Types]:
        """Give the types to try, the likeliest first. Values decide only where the SQL itself does not."""
        uses = {} if self.is_typed_by_values else uses_of(self.expression)
        types = {name: type_of(sample[name].dtype) for name in self.columns}
        undecided: list[str] = []  # columns of text whose uses do not settle their type
        for name in self.columns:
            required_type = type_for(uses[name], types[name]) if name in uses else None
            if required_type:
                types[name] = required_type
            elif sample[name].dtype == pl.String:
                undecided.append(name)

        numeric: Types = {}  # those of them that hold only numbers
        for name in undecided:
            numeric_type = number_type(sample[name])
            if not numeric_type:
                continue
            if self.is_typed_by_values and "/" in self.sql:
                numeric_type = NUMBER
            elif name in uses:
                numeric_type = type_for(uses[name], numeric_type) or numeric_type
            numeric[name] = numeric_type

        # First all of those count as numbers, and then fewer and fewer, in case the SQL needs some as text.
        counts = range(len(numeric), -1, -1) if len(numeric) <= _MAX_UNTYPED else (len(numeric), 0)
        for count in counts:
            for names in combinations(numeric, count):
                yield types | {name: numeric[name] for name in names}
        # Last, the SQL may need times or numbers from a column in which some values are neither.
        for needed_type in (TIME, NUMBER):
            names = [name for name in undecided if name not in numeric and _is_mostly(needed_type, sample[name])]
            if names:
                yield types | numeric | dict.fromkeys(names, needed_type)


@lru_cache(1024)
def _parse(sql: str) -> pl.Expr:
    try:
        return pl.sql_expr(sql).alias(_VALUE)
    except pl.exceptions.PolarsError as error:
        raise UsageError(f'The source\'s SQL "{sql}" is wrong: {error}') from None


@lru_cache(1024)
def _columns_in(sql: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_parse(sql).meta.root_names()))


def _read_columns(
    frame: pl.DataFrame, types: Types, *, keeps_large_integers: bool = False
) -> tuple[pl.DataFrame, list[pl.Series]]:
    """Give the columns in their types and, for each column that has misfits, a mask of them under its name.

    With `keeps_large_integers`, a whole number that a float would round is a misfit in a column of floats.
    """
    if not types:
        return frame, []
    typed_columns: dict[str, pl.Series] = {}
    misfit_masks: list[pl.Series] = []
    for name, type_name in types.items():
        raw = frame.get_column(name)
        values, is_misfit = read_as(type_name, raw)
        if type_name == NUMBER and values.is_nan().any():
            values = values.fill_nan(None)
        if type_name == NUMBER and keeps_large_integers and not raw.dtype.is_float():
            is_large = values.abs() >= EXACT_FLOATS
            if is_large.any():
                is_rounded = is_large & raw.cast(pl.Int128, strict=False).is_not_null()
                is_misfit = is_rounded if is_misfit is None else is_misfit | is_rounded
        typed_columns[name] = values
        if is_misfit is not None and is_misfit.any():
            misfit_masks.append(is_misfit.alias(name))
    return pl.DataFrame(typed_columns), misfit_masks


def _is_mostly(type_name: str, text: pl.Series) -> bool:
    return read_as(type_name, text).values.count() > text.count() / 2


def _are_alike(first: pl.Series, second: pl.Series) -> bool:
    if first.dtype.is_float() and second.dtype.is_float():
        return np.allclose(first.to_numpy(), second.to_numpy(), rtol=1e-9, atol=0, equal_nan=True)
    if first.dtype.is_nested():
        return first.equals(second)
    return as_text(first).equals(as_text(second))
