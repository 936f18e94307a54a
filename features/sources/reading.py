"""Reads the columns that a project names from a file, in batches: renamed and derived, and then typed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import polars as pl

from ...infra.errors import DataRefused
from ...infra.settings import suggest
from ...infra.threads import prefetch, thread_map
from ..settings import RESERVED_PREFIX
from ..settings.spelling import NumberMarks
from ..values.lists import WEIGHTED_LIST
from ..values.times import instants
from ..values.types import UNREADABLE, Typed
from .columns import TIME, Column
from .derivation import Derivation, DerivationPlan
from .file_formats.stored_file import LINE, StoredFile
from .sql.formula import Formula, FormulaFailed
from .sql.sql_types import BOOLEAN, keys_in, read_as

_MIN_ROWS_FOR_THREADS = 10_000
_ROW_BY_ROW_SAMPLE = 10_000  # rows on which SQL is tried, to see whether it reads other rows than its own
_AS_STORED = RESERVED_PREFIX + "stored_"  # before the name of a column that is wanted without `rename` and `derive`
_WHERE = RESERVED_PREFIX + "kept"  # the column that holds the result of the source's `where`

TimeFilter = Callable[[pl.Series], pl.Series]  # from the times of a batch to a mask of the rows to keep


@dataclass(frozen=True)
class Misfit:
    """Values of one column, in one batch, that are not of its type."""

    column: Column
    count: int
    row: int  # the position of the first in its file or frame, from 0
    value: object  # the first, as a message shows it
    unreadable_type: str | None = None  # the name of the column's type, if that has no reading

    def explain(self, place: str) -> str:
        """Write the message for a user. `place` says where the row is."""
        if self.unreadable_type:
            return (
                f'{place}: column "{self.column.name}" has the type {self.unreadable_type}, which has no reading. '
                "Leave the column out, or store it as numbers, text, times or a list of keys."
            )
        fault = "is empty, and must be" if self.value is None else f'holds "{str(self.value)[:60]}", which is not'
        return f'{place}: column "{self.column.name}" {fault} {self.column.expected}. {self.column.advice}'


class TypedBatch(NamedTuple):
    """Some consecutive rows of a file, in the types of their columns."""

    frame: pl.DataFrame  # each column under its `target` name, and then `LINE`
    misfits: list[Misfit]
    rows_left_out: int  # by their time, before their other values were looked at


@dataclass(frozen=True)
class SourceFile(StoredFile):
    """One file of a source, with the columns that a project sees in it.

    They come from the file, from Hive partitions in its path, and from the source's `rename` and `derive`.
    """

    to_score: bool = False  # then no row is filtered out, and the file may bring a derived column itself
    derivation: Derivation | None = None  # by default the source's, with the types that this file's first rows have
    optional: tuple[str, ...] = ()  # columns that count as empty if the file lacks them

    def column_names(self) -> list[str]:
        """List the columns that can be read, derived ones included."""
        names = list(dict.fromkeys([*self._stored_names, *self._derivation.formulas]))
        absent = self._plan(names).absent
        return [name for name in names if name not in absent]

    def lacks(self, column: Column) -> str | None:
        """Name the raw column that this one needs and the file does not have, or give None if it can be read."""
        return self._plan([column.name], column.derivation).absent.get(column.name)

    def fitted_derivation(self) -> Derivation:
        """Give the source's derivation, with the types that this file's first rows have."""
        derivation = self._derivation
        derived_names = [name for name in derivation.formulas if name in self.column_names()]
        if not derived_names:
            return derivation
        plan = self._plan(derived_names)
        first_batch = next(self._stored_batches([self._stored_names[name] for name in plan.read]), None)
        if first_batch is None:
            return derivation
        with self._refusing_failed_formulas(first_batch):
            plan = plan.fitted(self._renamed(first_batch, plan.read))
        return Derivation(rename=derivation.rename, formulas=derivation.formulas | plan.formulas)

    def raw(self, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Give batches of the wanted columns and `LINE`, after `rename`, `derive` and `where`, but not yet typed."""
        as_stored = {name: name.removeprefix(_AS_STORED) for name in wanted if name.startswith(_AS_STORED)}
        planned = [name for name in wanted if name not in as_stored]
        is_filtered = bool(self.source.where) and not self.to_score
        if is_filtered:
            planned.append(_WHERE)
        plan = self._plan(planned)
        if plan.absent:
            first_absent, *_ = plan.absent.values()
            raise DataRefused(explain_absent(self.path, first_absent, self.column_names()))

        stored_names = [*(self._stored_names[name] for name in plan.read), *as_stored.values()]
        for batch_number, stored in enumerate(self._stored_batches(stored_names)):
            frame = self._renamed(stored, plan.read)
            with self._refusing_failed_formulas(frame):
                if batch_number == 0:
                    plan = plan.fitted(frame)
                    if not self.to_score:
                        _require_row_by_row(plan, frame)
                frame = plan.apply(frame)
            frame = frame.with_columns(stored[stored_name].alias(name) for name, stored_name in as_stored.items())
            if is_filtered:
                with self.refusing_read_errors():
                    frame = frame.filter(self._passes_where(frame))
            yield frame.select(*wanted, LINE)

    def typed(self, columns: Sequence[Column], keep: TimeFilter | None = None) -> Iterator[TypedBatch]:
        """Give batches of typed rows, each with its misfits. `keep` chooses among the rows by their time."""
        time = next((column for column in columns if column.target == TIME), None)
        ordinary = [column for column in columns if not column.derivation]
        # A column with a derivation of its own, such as an older version's input, starts from the stored columns.
        separate = [self._separate_column(column, column.derivation) for column in columns if column.derivation]
        wanted = [column.name for column in ordinary]
        wanted += [name for column in separate for name in column.ingredients.values()]

        for raw in prefetch(self.raw(list(dict.fromkeys(wanted)))):
            kept = raw
            if keep and time:
                times = time.typed(raw[time.name]).values
                kept = raw.filter(keep(times))
            frame, misfits = convert(kept, ordinary)
            typed_columns = frame.get_columns()
            for column in separate:
                values, column_misfits = column.derive(kept)
                typed_columns += values.get_columns()
                misfits += column_misfits
            yield TypedBatch(pl.DataFrame([*typed_columns, kept[LINE]]), misfits, rows_left_out=len(raw) - len(kept))

    def strictly_typed(self, columns: Sequence[Column]) -> Iterator[pl.DataFrame]:
        """Give batches of typed rows, and refuse the file at the first absent column or misfit."""
        for frame, misfits, _ in self.typed(columns):
            if misfits:
                raise DataRefused(self.explain(misfits[0]))
            if len(frame):
                yield frame.drop(LINE) if columns else frame  # without any column, it would have no rows

    def explain(self, misfit: Misfit) -> str:
        """Write the message for a misfit of this file, with its line."""
        return misfit.explain(self.place(misfit.row))

    @cached_property
    def _derivation(self) -> Derivation:
        return self.derivation or Derivation.of(self.source)

    @cached_property
    def _stored_names(self) -> dict[str, str]:
        """Each column's name in the file, by its name after `rename`."""
        return self._derivation.stored_names(self.stored_columns)

    def _plan(self, wanted: Sequence[str], derivation: Derivation | None = None) -> DerivationPlan:
        """Work out how to get the wanted columns from this file, by default with the file's own derivation."""
        present = derivation.stored_names(self.stored_columns) if derivation else self._stored_names
        derivation = derivation or self._derivation
        if not self.to_score:  # a column to learn from is always derived, even if the file has one of that name
            present = {name for name in present if name not in derivation.formulas or name in derivation.ingredients}
        if _WHERE in wanted:
            derivation = Derivation(formulas=derivation.formulas | {_WHERE: Formula(sql=self.source.where or "")})
        return derivation.plan(wanted, present, self.optional)

    def _separate_column(self, column: Column, derivation: Derivation) -> _SeparateColumn:
        plan = self._plan([column.name], derivation)
        stored_names = derivation.stored_names(self.stored_columns)
        return _SeparateColumn(column, plan, ingredients={name: _AS_STORED + stored_names[name] for name in plan.read})

    def _stored_batches(self, stored_names: Sequence[str]) -> Iterator[pl.DataFrame]:
        number_marks: dict[str, NumberMarks] = {
            self._stored_names.get(name, name): marks for name, marks in self.source.numbers.items()
        }
        return self.batches(stored_names, number_marks=number_marks, to_score=self.to_score)

    def _renamed(self, stored: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        return pl.DataFrame({name: stored[self._stored_names[name]] for name in names} | {LINE: stored[LINE]})

    def _passes_where(self, frame: pl.DataFrame) -> pl.Series:
        """Read the result of `where`, which may be a column of booleans in any of their spellings."""
        passes = read_as(BOOLEAN, frame[_WHERE])
        row = passes.first_misfit()
        if row is not None:
            raise DataRefused(
                f'{self.place(frame[LINE][row])}: the source\'s `where`, "{self.source.where}", gives '
                f'"{frame[_WHERE][row]}", which is neither true nor false. Compare it with something.'
            )
        return passes.values

    @contextmanager
    def _refusing_failed_formulas(self, frame: pl.DataFrame) -> Iterator[None]:
        """Turn SQL that fails on a row of this batch into a refusal that names the row's line."""
        try:
            yield
        except FormulaFailed as failure:
            place = self.place(frame[LINE][failure.row]) if len(frame) else self.path
            raise DataRefused(f"{place}: {failure}") from None


@dataclass
class _SeparateColumn:
    """A column that has a derivation of its own, while one file is being read."""

    column: Column
    plan: DerivationPlan  # gets its types from the first batch, and keeps them
    ingredients: dict[str, str]  # each column that the plan reads, with its name in a raw batch

    def derive(self, raw: pl.DataFrame) -> tuple[pl.DataFrame, list[Misfit]]:
        """Make the typed column for one batch. If its SQL fails, that is a misfit and no reason to refuse the file."""
        rows = raw.select(LINE, *(pl.col(raw_name).alias(name) for name, raw_name in self.ingredients.items()))
        if rows.is_empty():
            return self.column.blank(0).to_frame(), []
        try:
            self.plan = self.plan.fitted(rows)
            return convert(self.plan.apply(rows), [self.column])
        except FormulaFailed as failure:
            misfit = Misfit(self.column, count=1, row=rows[LINE][failure.row], value=failure)
            return self.column.blank(len(rows)).to_frame(), [misfit]


def convert(raw: pl.DataFrame, columns: Sequence[Column]) -> tuple[pl.DataFrame, list[Misfit]]:
    """Give each column its type and its `target` name, and describe the values that do not fit."""

    def type_column(column: Column) -> Typed:
        return column.typed(raw[column.name])

    mapper = thread_map if len(raw) > _MIN_ROWS_FOR_THREADS else map
    typed_columns: dict[str, pl.Series] = {}
    misfits: list[Misfit] = []
    for column, (values, is_misfit) in zip(columns, mapper(type_column, columns), strict=True):
        typed_columns[column.target] = values
        if is_misfit is not None and is_misfit.any():
            misfits.append(_describe_misfits(column, raw, is_misfit))
    return pl.DataFrame(typed_columns), misfits


def explain_absent(place: object, name: str, present: Sequence[str]) -> str:
    """Write the message for a column that is absent, with the likeliest cause."""
    if len(present) == 1 and any(separator in present[0] for separator in ",;\t|"):
        return f'{place}: no column "{name}": the first line reads as one column. Set the source\'s `separator`.'
    return f'{place}: no column "{name}". {suggest(name, present)}'


def _describe_misfits(column: Column, raw: pl.DataFrame, is_misfit: pl.Series) -> Misfit:
    positions = is_misfit.arg_true()
    row = raw[LINE][positions[0]] if LINE in raw.columns else positions[0]
    first = raw[column.name].slice(positions[0], 1)
    if first.dtype == UNREADABLE:
        return Misfit(column, count=len(positions), row=row, value=None, unreadable_type=first.struct[0].item())
    return Misfit(column, count=len(positions), row=row, value=_value_to_show(first))


def _value_to_show(single: pl.Series) -> object:
    """Give the one value of a column as a message should show it."""
    if single.dtype in (pl.Datetime, pl.Date) and instants(None, single).values.count() < single.count():
        return "a time beyond the years 1 to 9999"  # which Python cannot hold
    if single.dtype == WEIGHTED_LIST and single.explode().struct["weight"].eq_missing(1).all():
        single = keys_in(single)  # the file has no weights, so none are shown
    return single.to_list()[0]


def _require_row_by_row(plan: DerivationPlan, batch: pl.DataFrame) -> None:
    """Refuse SQL that reads other rows. Files are read in batches and requests come alone, so it has no one meaning."""
    earlier_formulas: dict[str, Formula] = {}
    for name, formula in plan.formulas.items():
        sample = replace(plan, formulas=earlier_formulas).apply(batch.head(_ROW_BY_ROW_SAMPLE))
        if formula.reads_other_rows(sample):
            raise DataRefused(
                f'The source\'s SQL "{formula.sql}" reads other rows than its own. '
                "Write the figure as a constant, or compute it in a view's `aggregate`."
            )
        earlier_formulas[name] = formula
