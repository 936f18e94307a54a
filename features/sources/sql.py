"""One SQL expression of a source's `derive` or `where`, run by Polars."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import combinations

import numpy as np
import polars as pl

from ...infra.errors import UsageError
from ...infra.settings import Section
from ..settings import RESERVED_PREFIX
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
from .sql_uses import uses_of

MAX_UNTYPED = 8  # text columns in one expression whose type is tried both ways
ROWS_TRIED_ALONE = 8
EXACT_FLOATS = 2**53  # from here on, a float cannot hold every whole number
_CLOCK = re.compile(r"\b(now\s*\(|current_date\b|current_time(stamp)?\b|localtime(stamp)?\b)", re.IGNORECASE)
_VALUE, _ROW = RESERVED_PREFIX + "value", RESERVED_PREFIX + "row_number"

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
    is_typed_by_values: bool = False  # alone, as in bundle format 2, whose keys may therefore be such as "7.0/3.0"

    @property
    def expression(self) -> pl.Expr:
        return _parse(self.sql)

    @property
    def columns(self) -> tuple[str, ...]:
        return _columns_in(self.sql)

    @property
    def reads_the_clock(self) -> bool:
        return _CLOCK.search(re.sub(r"'[^']*'|\"[^\"]*\"", "", self.sql)) is not None

    def fitted(self, sample: pl.DataFrame) -> Formula:
        """Choose the types, unless it has them. Text counts as numbers where it can, unless the SQL needs text."""
        if self.types is not None:
            return self
        texts = [as_text(sample[name]).alias(name) for name in self.text_columns if not sample[name].dtype.is_nested()]
        sample = sample.with_columns(texts)
        candidates = list(self._candidates(sample))
        for types in candidates:
            typed, misfits = _read(sample, types)
            fitting = typed.filter(~pl.any_horizontal(misfits)) if misfits else typed
            with suppress(pl.exceptions.PolarsError):
                self._compute(fitting)
                return self._with(types)
        # Some value is at fault. The types that the other rows accept let `evaluate` name it.
        for types in candidates:
            with suppress(pl.exceptions.PolarsError):
                self._compute(_read(sample.head(1), types)[0])
                return self._with(types)
        return self._with(candidates[0])

    def evaluate(self, frame: pl.DataFrame) -> pl.Series:
        """Give a value for each row, or raise `FormulaFailed` for the first row that has none."""
        types = self.fitted(frame).types or {}
        try:
            return self._evaluate(frame, types)
        except pl.exceptions.PolarsError as error:
            cause = error
        start, end = 0, len(frame)
        while end - start > 1:
            middle = (start + end) // 2
            try:
                self._evaluate(frame[start:middle], types)
                start = middle
            except pl.exceptions.PolarsError as error:
                end, cause = middle, error
        raise FormulaFailed(self.sql, start, cause)

    def reads_other_rows(self, sample: pl.DataFrame) -> bool:
        """Tell whether rows get other values alone than together, as they do from AVG or LAG."""
        together = self.evaluate(sample)
        rows = np.unique(np.linspace(0, len(sample) - 1, ROWS_TRIED_ALONE).astype(int)) if len(sample) else []
        pairs = ((together[row : row + 1], self.evaluate(sample[row : row + 1])) for row in map(int, rows))
        return any(not _are_alike(first, second) for first, second in pairs)

    def _with(self, types: Types) -> Formula:
        return Formula(sql=self.sql, types=types, is_typed_by_values=self.is_typed_by_values)

    def _evaluate(self, frame: pl.DataFrame, types: Types) -> pl.Series:
        """A value that is not of its column's type, such as 1.5 among integers, gets a wider one in its own row."""
        typed, misfits = _read(frame, types, keeps_large_integers=not self.is_typed_by_values)
        if not misfits:
            return self._compute(typed)
        rows = pl.DataFrame([self._wider_types(frame[bad.name], bad, types[bad.name]) for bad in misfits])
        parts, positions = [], []
        for group in rows.with_row_index(_ROW).partition_by(rows.columns):
            wider = types | group.drop(_ROW).row(0, named=True)
            parts.append(self._compute(_read(frame.gather(group[_ROW]), wider)[0]))
            positions.append(group[_ROW])
        if len({part.dtype for part in parts}) > 1:  # text holds each exactly, where a float would not
            parts = [part.cast(pl.List(pl.String)) if part.dtype.is_nested() else as_text(part) for part in parts]
        return pl.concat(parts).gather(pl.concat(positions).arg_sort())

    def _compute(self, typed: pl.DataFrame) -> pl.Series:
        values = typed.select_seq(self.expression).to_series()
        if len(values) != len(typed):  # a constant, which this repeats
            return typed.with_columns(self.expression)[_VALUE]
        return values

    def _wider_types(self, raw: pl.Series, misfit: pl.Series, usual: str) -> pl.Series:
        """Name each row's type: the usual one where its value fits, and else the first wider one that holds it."""
        if raw.dtype.is_nested():
            raise pl.exceptions.SchemaError(f'"{raw.name}" must be a single value')
        wider = {INTEGER: [LARGE_INTEGER, NUMBER], NUMBER: [LARGE_INTEGER], BOOLEAN: [INTEGER, NUMBER]}.get(usual, [])
        if self.is_typed_by_values:
            wider = [NUMBER] if usual == INTEGER else []
        chosen = pl.when(~misfit).then(pl.lit(usual))
        for name in wider:
            bad = read_as(name, raw)[1]
            chosen = chosen.when(pl.lit(True) if bad is None else ~bad).then(pl.lit(name))
        return pl.select(chosen.otherwise(pl.lit(TEXT)).alias(raw.name)).to_series()

    def _candidates(self, sample: pl.DataFrame) -> Iterator[Types]:
        """Give the types to try, the likeliest first. Values decide only where the SQL itself does not."""
        stored = {name: type_of(sample[name].dtype) for name in self.columns}
        uses = {} if self.is_typed_by_values else uses_of(self.expression)
        settled = {name: found for name in uses if (found := type_for(uses[name], stored[name]))}
        stored |= settled
        texts = [name for name in self.columns if sample[name].dtype == pl.String and name not in settled]
        numeric = {name: found for name in texts if (found := number_type(sample[name]))}
        if self.is_typed_by_values and "/" in self.sql:
            numeric = dict.fromkeys(numeric, NUMBER)
        for name in numeric.keys() & uses.keys():
            numeric[name] = type_for(uses[name], numeric[name]) or numeric[name]
        sizes = range(len(numeric), -1, -1) if len(numeric) <= MAX_UNTYPED else (len(numeric), 0)
        for size in sizes:
            for chosen in combinations(numeric, size):
                yield stored | {name: numeric[name] for name in chosen}
        for wanted in (TIME, NUMBER):
            mostly = [name for name in texts if name not in numeric and _is_mostly(wanted, sample[name])]
            if mostly:
                yield stored | numeric | dict.fromkeys(mostly, wanted)


@lru_cache(1024)
def _parse(sql: str) -> pl.Expr:
    try:
        return pl.sql_expr(sql).alias(_VALUE)
    except pl.exceptions.PolarsError as error:
        raise UsageError(f'The source\'s SQL "{sql}" is wrong: {error}') from None


@lru_cache(1024)
def _columns_in(sql: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_parse(sql).meta.root_names()))


def _read(
    frame: pl.DataFrame, types: Types, keeps_large_integers: bool = False
) -> tuple[pl.DataFrame, list[pl.Series]]:
    """Give the columns in their types and, for each column that has misfits, a mask of them under its name."""
    if not types:
        return frame, []
    typed, misfits = {}, []
    for name, wanted in types.items():
        raw = frame.get_column(name)
        values, bad = read_as(wanted, raw)
        if wanted == NUMBER and values.is_nan().any():
            values = values.fill_nan(None)
        if wanted == NUMBER and keeps_large_integers and not raw.dtype.is_float() and _has_large(values):
            is_rounded = (values.abs() >= EXACT_FLOATS) & raw.cast(pl.Int128, strict=False).is_not_null()
            bad = is_rounded if bad is None else bad | is_rounded
        typed[name] = values
        if bad is not None and bad.any():
            misfits.append(bad.alias(name))
    return pl.DataFrame(typed), misfits


def _has_large(values: pl.Series) -> bool:
    return bool((values.abs() >= EXACT_FLOATS).any())


def _is_mostly(wanted: str, text: pl.Series) -> bool:
    return 2 * read_as(wanted, text)[0].count() > text.count()


def _are_alike(first: pl.Series, second: pl.Series) -> bool:
    if first.dtype.is_float() and second.dtype.is_float():
        return np.allclose(first.to_numpy(), second.to_numpy(), rtol=1e-9, atol=0, equal_nan=True)
    if first.dtype.is_nested():
        return first.equals(second)
    return as_text(first).equals(as_text(second))
