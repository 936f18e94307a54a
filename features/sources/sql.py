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
from .sql_types import INTEGER, NUMBER, TEXT, TIME, as_text, number_type, read_as, type_of

MAX_UNTYPED = 8  # text columns in one expression whose type is tried both ways
ROWS_TRIED_ALONE = 8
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
                return Formula(sql=self.sql, types=types)
        # Some value is at fault. The types that the other rows accept let `evaluate` name it.
        for types in candidates:
            with suppress(pl.exceptions.PolarsError):
                self._compute(_read(sample.head(1), types)[0])
                return Formula(sql=self.sql, types=types)
        return Formula(sql=self.sql, types=candidates[0])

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

    def _evaluate(self, frame: pl.DataFrame, types: Types) -> pl.Series:
        """A value that is not of its column's type, such as 1.5 among integers, gets a wider one in its own row."""
        typed, misfits = _read(frame, types)
        if not misfits:
            return self._compute(typed)
        rows = pl.DataFrame([_wider_types(frame[bad.name], bad, types[bad.name]) for bad in misfits])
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

    def _candidates(self, sample: pl.DataFrame) -> Iterator[Types]:
        stored = {name: type_of(sample[name].dtype) for name in self.columns}
        texts = [name for name in self.columns if sample[name].dtype == pl.String]
        numeric = {name: found for name in texts if (found := number_type(sample[name]))}
        if "/" in self.sql:  # a quotient has never depended on whether a file writes 7 or 7.0
            numeric = dict.fromkeys(numeric, NUMBER)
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


def _read(frame: pl.DataFrame, types: Types) -> tuple[pl.DataFrame, list[pl.Series]]:
    """Give the columns in their types and, for each column that has misfits, a mask of them under its name."""
    if not types:
        return frame, []
    typed, misfits = {}, []
    for name, wanted in types.items():
        values, bad = read_as(wanted, frame.get_column(name))
        if wanted == NUMBER and values.is_nan().any():
            values = values.fill_nan(None)
        typed[name] = values
        if bad is not None and bad.any():
            misfits.append(bad.alias(name))
    return pl.DataFrame(typed), misfits


def _wider_types(raw: pl.Series, misfit: pl.Series, usual: str) -> pl.Series:
    """Name each row's type: the usual one where its value fits, else a number if it is one, else text."""
    if raw.dtype.is_nested():
        raise pl.exceptions.SchemaError(f'"{raw.name}" must be a single value')
    not_a_number = read_as(NUMBER, raw)[1]
    is_number = pl.lit(usual == INTEGER) & (True if not_a_number is None else ~not_a_number)
    chosen = pl.when(~misfit).then(pl.lit(usual)).when(is_number).then(pl.lit(NUMBER)).otherwise(pl.lit(TEXT))
    return pl.select(chosen.alias(raw.name)).to_series()


def _is_mostly(wanted: str, text: pl.Series) -> bool:
    return 2 * read_as(wanted, text)[0].count() > text.count()


def _are_alike(first: pl.Series, second: pl.Series) -> bool:
    if first.dtype.is_float() and second.dtype.is_float():
        return np.allclose(first.to_numpy(), second.to_numpy(), rtol=1e-9, atol=0, equal_nan=True)
    if first.dtype.is_nested():
        return first.equals(second)
    return as_text(first).equals(as_text(second))
