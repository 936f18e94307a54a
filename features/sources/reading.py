"""Reads the columns that a project names from a file, in batches: renamed and derived, and then typed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from ...infra.errors import DataRefused
from ...infra.settings import suggest
from ...infra.threads import prefetch, thread_map
from ..settings import RESERVED_PREFIX
from ..settings.spelling import NumberMarks
from ..values.lists import WEIGHTED_LIST
from ..values.times import instants
from ..values.types import UNREADABLE
from .columns import TIME, Column
from .derivation import Derivation, DerivationPlan
from .sql import Formula, FormulaFailed
from .sql_types import BOOLEAN, keys_in, read_as
from .stored_file import LINE, StoredFile

FEW_ROWS = 10_000  # not worth several threads
_AS_STORED = RESERVED_PREFIX + "stored_"  # before the name of a column that is wanted without `rename` and `derive`
_KEPT = RESERVED_PREFIX + "kept"  # the result of `where`

TimeFilter = Callable[[pl.Series], pl.Series]


@dataclass(frozen=True)
class Misfit:
    """Values of one column, in one batch, that are not of its type."""

    column: Column
    count: int
    row: int  # of the first, from 0
    value: object
    unreadable_type: str | None = None  # the name of the column's type, if that has no reading

    def explain(self, place: str) -> str:
        if self.unreadable_type:
            return (
                f'{place}: column "{self.column.name}" has the type {self.unreadable_type}, which has no reading. '
                "Leave the column out, or store it as numbers, text, times or a list of keys."
            )
        found = "is empty, and must be" if self.value is None else f'holds "{str(self.value)[:60]}", which is not'
        return f'{place}: column "{self.column.name}" {found} {self.column.expected}. {self.column.advice}'


def convert(raw: pl.DataFrame, columns: Sequence[Column]) -> tuple[pl.DataFrame, list[Misfit]]:
    typed, misfits = {}, []
    results = (thread_map if len(raw) > FEW_ROWS else map)(lambda column: column.typed(raw[column.name]), columns)
    for column, (values, bad) in zip(columns, results, strict=True):
        typed[column.target] = values
        if bad is not None and len(rows := bad.arg_true()):
            row = raw[LINE][rows[0]] if LINE in raw.columns else rows[0]
            misfits.append(_misfit(column, len(rows), row, raw[column.name].slice(rows[0], 1)))
    return pl.DataFrame(typed), misfits


def _misfit(column: Column, count: int, row: int, first: pl.Series) -> Misfit:
    """Describe a column's misfits from the first of them, which is a column of one value."""
    if first.dtype == UNREADABLE:
        return Misfit(column, count, row, None, unreadable_type=first.struct[0].item())
    if first.dtype in (pl.Datetime, pl.Date) and instants(None, first)[0].count() < first.count():
        return Misfit(column, count, row, "a time beyond the years 1 to 9999")
    if first.dtype == WEIGHTED_LIST and first.explode().struct["weight"].eq_missing(1).all():
        first = keys_in(first)
    return Misfit(column, count, row, first.to_list()[0])


def explain_absent(place: object, name: str, present: Sequence[str]) -> str:
    if len(present) == 1 and any(mark in present[0] for mark in ",;\t|"):
        return f'{place}: no column "{name}": the first line reads as one column. Set the source\'s `separator`.'
    return f'{place}: no column "{name}". {suggest(name, present)}'


@dataclass(frozen=True)
class SourceFile(StoredFile):
    """Columns come from the file, from Hive partitions in its path, and from the source's `rename` and `derive`."""

    to_score: bool = False  # then no row is filtered out, and the file may bring a derived column itself
    derivation: Derivation | None = None  # by default the source's, with the types that this file's first rows have
    optional: tuple[str, ...] = ()  # columns that count as empty if the file lacks them

    def column_names(self) -> list[str]:
        """List the columns that can be read, derived ones included."""
        names = list(dict.fromkeys([*self._own.stored_names(self.stored_columns), *self._own.formulas]))
        absent = self._plan(names).absent
        return [name for name in names if name not in absent]

    def lacks(self, column: Column) -> str | None:
        """Name the raw column for want of which this one cannot be read, if there is one."""
        return self._plan([column.name], column.derivation).absent.get(column.name)

    def fitted_derivation(self) -> Derivation:
        """Give the source's derivation, with the types that this file's first rows have."""
        names = [name for name in self._own.formulas if name in self.column_names()]
        if not names:
            return self._own
        plan = self._plan(names)
        for frame in self._stored_batches([self._stored_name(name) for name in plan.read]):
            with self._naming_rows(frame):
                fitted = plan.fitted(self._renamed(frame, plan.read))
            return Derivation(rename=self._own.rename, formulas=self._own.formulas | fitted.formulas)
        return self._own

    def raw(self, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The wanted columns, and then `LINE`."""
        as_stored = {name: name.removeprefix(_AS_STORED) for name in wanted if name.startswith(_AS_STORED)}
        is_filtered = bool(self.source.where) and not self.to_score
        plan = self._plan([name for name in wanted if name not in as_stored] + ([_KEPT] if is_filtered else []))
        for raw_name in plan.absent.values():
            raise DataRefused(explain_absent(self.path, raw_name, self.column_names()))
        needed = [*map(self._stored_name, plan.read), *as_stored.values()]
        for index, stored in enumerate(self._stored_batches(needed)):
            frame = self._renamed(stored, plan.read)
            with self._naming_rows(frame):
                if not index:
                    plan = plan.fitted(frame)
                    if not self.to_score:
                        _require_row_by_row(plan, frame)
                frame = plan.apply(frame)
            frame = frame.with_columns(stored[column].alias(name) for name, column in as_stored.items())
            with self.refusing():
                frame = frame.filter(self._kept(frame)) if is_filtered else frame
            yield frame.select(*wanted, LINE)

    def typed(
        self, columns: Sequence[Column], keep: TimeFilter | None = None
    ) -> Iterator[tuple[pl.DataFrame, list[Misfit], int]]:
        """Each batch with `LINE`, its misfits, and how many rows `keep` left out of it before they were looked at."""
        time = next((column for column in columns if column.target == TIME), None)
        own = [column for column in columns if not column.derivation]
        plans = {column: self._plan([column.name], column.derivation) for column in columns if column.derivation}
        sources = {
            column: {name: _AS_STORED + self._stored_name(name, column.derivation) for name in plan.read}
            for column, plan in plans.items()
        }
        wanted = [*(column.name for column in own), *(name for names in sources.values() for name in names.values())]
        for raw in prefetch(self.raw(list(dict.fromkeys(wanted)))):
            kept = raw.filter(keep(time.typed(raw[time.name])[0])) if keep and time else raw
            frame, misfits = convert(kept, own)
            typed = frame.get_columns()
            for column, plan in plans.items():
                rows = kept.select(LINE, *(pl.col(stored).alias(name) for name, stored in sources[column].items()))
                plans[column], values, own_misfits = _derive_apart(column, plan, rows)
                typed += values.get_columns()
                misfits += own_misfits
            yield pl.DataFrame([*typed, kept[LINE]]), misfits, len(raw) - len(kept)

    def strictly_typed(self, columns: Sequence[Column]) -> Iterator[pl.DataFrame]:
        """Stops at the first column that is absent or value that does not fit."""
        for frame, misfits, _ in self.typed(columns):
            if misfits:
                raise DataRefused(misfits[0].explain(self.place(misfits[0].row)))
            if len(frame):
                yield frame.drop(LINE) if columns else frame  # without any column, it would have no rows

    @cached_property
    def _own(self) -> Derivation:
        return self.derivation or Derivation.of(self.source)

    @cached_property
    def _own_names(self) -> dict[str, str]:
        return self._own.stored_names(self.stored_columns)

    def _stored_name(self, name: str, derivation: Derivation | None = None) -> str:
        return (derivation.stored_names(self.stored_columns) if derivation else self._own_names)[name]

    def _plan(self, wanted: Sequence[str], derivation: Derivation | None = None) -> DerivationPlan:
        way = derivation or self._own
        present = way.stored_names(self.stored_columns) if derivation else self._own_names
        if not self.to_score:  # what is learnt from is always derived here
            present = {name for name in present if name not in way.formulas or name in way.ingredients}
        if _KEPT in wanted:
            way = Derivation(formulas=way.formulas | {_KEPT: Formula(sql=self.source.where or "")})
        return way.plan(wanted, present, self.optional)

    def _stored_batches(self, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
        marks: dict[str, NumberMarks] = {
            self._own_names.get(name, name): marks for name, marks in self.source.numbers.items()
        }
        return self.batches(wanted, marks, keep_empty_rows=self.to_score)

    def _kept(self, frame: pl.DataFrame) -> pl.Series:
        """Give the result of `where`, which may be a column of booleans in any of their spellings."""
        kept, bad = read_as(BOOLEAN, frame[_KEPT])
        if bad is not None and len(rows := bad.arg_true()):
            raise DataRefused(
                f'{self.place(frame[LINE][rows[0]])}: the source\'s `where`, "{self.source.where}", gives '
                f'"{frame[_KEPT][rows[0]]}", which is neither true nor false. Compare it with something.'
            )
        return kept

    def _renamed(self, stored: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        return pl.DataFrame({name: stored[self._stored_name(name)] for name in names} | {LINE: stored[LINE]})

    @contextmanager
    def _naming_rows(self, frame: pl.DataFrame) -> Iterator[None]:
        try:
            yield
        except FormulaFailed as failure:
            place = self.place(frame[LINE][failure.row]) if len(frame) else self.path
            raise DataRefused(f"{place}: {failure}") from None


def _derive_apart(
    column: Column, plan: DerivationPlan, rows: pl.DataFrame
) -> tuple[DerivationPlan, pl.DataFrame, list[Misfit]]:
    """Make a column that has a derivation of its own. Its failure is a misfit, and no reason to refuse the file.

    The plan comes back with its types, for the next batch.
    """
    if rows.is_empty():
        return plan, column.blank(0).to_frame(), []
    try:
        plan = plan.fitted(rows)
        return plan, *convert(plan.apply(rows), [column])
    except FormulaFailed as failure:
        return plan, column.blank(len(rows)).to_frame(), [Misfit(column, 1, rows[LINE][failure.row], failure)]


def _require_row_by_row(plan: DerivationPlan, sample: pl.DataFrame) -> None:
    """Files are read in batches and requests come alone, so SQL that reads other rows would have no one meaning."""
    earlier: dict[str, Formula] = {}
    for name, formula in plan.formulas.items():
        if formula.reads_other_rows(replace(plan, formulas=earlier).apply(sample.head(FEW_ROWS))):
            raise DataRefused(
                f'The source\'s SQL "{formula.sql}" reads other rows than its own. '
                "Write the figure as a constant, or compute it in a view's `aggregate`."
            )
        earlier[name] = formula
