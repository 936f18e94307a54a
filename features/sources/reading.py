"""Reads a file of any format in batches, raw or typed."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import polars as pl

from ...infra.ahead import ahead, thread_map
from ...infra.errors import DataRefused, UsageError
from ...infra.settings import suggest
from ..settings import RESERVED_PREFIX, Source
from . import delimited, json_lines, xc
from .columns import TIME, Column
from .derivation import Derivation, Plan
from .files import format_of, partitions_of
from .number_marks import plain_numbers
from .sql import Formula, FormulaFailed

BATCH_ROWS = 200_000
FEW_ROWS = 10_000  # not worth several threads
LINE = RESERVED_PREFIX + "line"  # a row's position in its file, from 0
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

    def explain(self, place: str) -> str:
        found = "is empty, and must be" if self.value is None else f'holds "{str(self.value)[:60]}", which is not'
        return f'{place}: column "{self.column.name}" {found} {self.column.expected}. {self.column.advice}'


def convert(raw: pl.DataFrame, columns: Sequence[Column]) -> tuple[pl.DataFrame, list[Misfit]]:
    typed, misfits = {}, []
    results = (thread_map if len(raw) > FEW_ROWS else map)(lambda column: column.typed(raw[column.name]), columns)
    for column, (values, bad) in zip(columns, results, strict=True):
        typed[column.target] = values
        if bad is not None and len(rows := bad.arg_true()):
            value = raw[column.name].slice(rows[0], 1).to_list()[0]
            misfits.append(Misfit(column, len(rows), raw[LINE][rows[0]] if LINE in raw.columns else rows[0], value))
    return pl.DataFrame(typed), misfits


def explain_absent(place: object, name: str, present: Sequence[str]) -> str:
    if len(present) == 1 and any(mark in present[0] for mark in ",;\t|"):
        return f'{place}: no column "{name}": the first line reads as one column. Set the source\'s `separator`.'
    return f'{place}: no column "{name}". {suggest(name, present)}'


@dataclass(frozen=True)
class SourceFile:
    """Columns come from the file, from Hive partitions in its path, and from the source's `rename` and `derive`."""

    path: Path
    source: Source
    label: str | None = None  # a column that a file without a header may leave out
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
            with self._refusing():
                frame = frame.filter(frame[_KEPT]) if is_filtered else frame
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
        for raw in ahead(self.raw(list(dict.fromkeys(wanted)))):
            kept = raw.filter(keep(time.typed(raw[time.name])[0])) if keep and time else raw
            frame, misfits = convert(kept, own)
            typed = frame.get_columns()
            for column, plan in plans.items():
                rows = kept.select(LINE, *(pl.col(stored).alias(name) for name, stored in sources[column].items()))
                try:
                    plans[column] = plan = plan.fitted(rows) if len(rows) else plan
                    values, own_misfits = convert(plan.apply(rows), [column])
                except FormulaFailed as failure:
                    values = column.blank(len(rows)).to_frame()
                    own_misfits = [Misfit(column, 1, rows[LINE][failure.row], failure)] if len(rows) else []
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

    def place(self, row: int) -> str:
        """Where a person finds a row."""
        match format_of(self.path, self.source):
            case "parquet":
                return f"{self.path}, row {row + 1}"
            case "xc":
                return f"{self.path}, line {row + 2}"
            case "jsonl":
                return f"{self.path}, line {json_lines.line_of(self.path, row)}"
            case _:
                return f"{self.path}, line {delimited.line_of(self.path, self.source, row, self.label)}"

    @cached_property
    def partitions(self) -> dict[str, str | None]:
        return partitions_of(self.path)

    @cached_property
    def stored_columns(self) -> list[str]:
        """The file's own columns and its partitions, as they are named there."""
        return list(dict.fromkeys([*self._header, *self.partitions]))

    @cached_property
    def _header(self) -> list[str]:
        with self._refusing():
            match format_of(self.path, self.source):
                case "parquet":
                    return self._parquet().collect_schema().names()
                case "xc":
                    return xc.column_names(self.path)
                case "jsonl":
                    return json_lines.column_names(self.path)
                case _:
                    return delimited.layout(self.path, self.source, self.label)[0]

    @cached_property
    def _own(self) -> Derivation:
        return self.derivation or Derivation.of(self.source)

    @cached_property
    def _own_names(self) -> dict[str, str]:
        return self._own.stored_names(self.stored_columns)

    def _stored_name(self, name: str, derivation: Derivation | None = None) -> str:
        return (derivation.stored_names(self.stored_columns) if derivation else self._own_names)[name]

    def _plan(self, wanted: Sequence[str], derivation: Derivation | None = None) -> Plan:
        way = derivation or self._own
        present = way.stored_names(self.stored_columns) if derivation else self._own_names
        if not self.to_score:  # what is learnt from is always derived here
            present = {name for name in present if name not in way.formulas or name in way.ingredients}
        if _KEPT in wanted:
            way = Derivation(formulas=way.formulas | {_KEPT: Formula(sql=self.source.where or "")})
        return way.plan(wanted, present, self.optional)

    def _renamed(self, stored: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        return pl.DataFrame({name: stored[self._stored_name(name)] for name in names} | {LINE: stored[LINE]})

    def _stored_batches(self, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Give columns under their stored names, with plainly written numbers, and `LINE`."""
        in_file = [name for name in dict.fromkeys(wanted) if name in self._header] or self._header[:1]
        constants = [pl.lit(value, pl.String).alias(name) for name, value in self.partitions.items()]
        constants = [constant for constant in constants if constant.meta.output_name() not in self._header]
        drops_empty_rows = len(in_file) > 1 and not self.to_score and format_of(self.path, self.source) == "csv"
        done = 0
        with self._refusing():
            for frame in self._batches(in_file):
                frame = frame.with_columns(
                    *constants, pl.int_range(done, done + len(frame), dtype=pl.Int64).alias(LINE)
                )
                done += len(frame)
                if drops_empty_rows:  # a spreadsheet's ",,,"
                    frame = frame.filter(pl.any_horizontal(frame[name].is_not_null() for name in in_file))
                yield self._with_plain_numbers(frame)

    def _with_plain_numbers(self, frame: pl.DataFrame) -> pl.DataFrame:
        for name, marks in self.source.numbers.items():
            stored = self._own_names.get(name, name)
            if stored in frame.columns and frame[stored].dtype == pl.String:
                plain, is_another_way = plain_numbers(marks, frame[stored])
                if is_another_way is not None and len(rows := is_another_way.arg_true()):
                    raise DataRefused(
                        f'{self.place(frame[LINE][rows[0]])}: column "{stored}" holds "{frame[stored][rows[0]]}", '
                        f"and the source's `numbers` says that it is written like {marks}."
                    )
                frame = frame.with_columns(plain.alias(stored))
        return frame

    @contextmanager
    def _naming_rows(self, frame: pl.DataFrame) -> Iterator[None]:
        try:
            yield
        except FormulaFailed as failure:
            place = self.place(frame[LINE][failure.row]) if len(frame) else self.path
            raise DataRefused(f"{place}: {failure}") from None

    def _batches(self, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
        match format_of(self.path, self.source):
            case "parquet":
                scan = self._parquet().select(wanted)
                for start in range(0, scan.select(pl.len()).collect().item(), BATCH_ROWS):
                    yield scan.slice(start, BATCH_ROWS).collect()
            case "xc":
                yield from xc.read(self.path, wanted)
            case "jsonl":
                yield from json_lines.read(self.path, wanted)
            case _:
                yield from delimited.read(self.path, self.source, wanted, self.label)

    def _parquet(self) -> pl.LazyFrame:
        return pl.scan_parquet(self.path, glob=False, hive_partitioning=False)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, csv.Error, pl.exceptions.PolarsError) as error:
            kind = format_of(self.path, self.source)
            raise DataRefused(f"{self.path} cannot be read as {kind}: {str(error).splitlines()[0]}") from error


def _require_row_by_row(plan: Plan, sample: pl.DataFrame) -> None:
    """Files are read in batches and requests come alone, so SQL that reads other rows would have no one meaning."""
    earlier: dict[str, Formula] = {}
    for name, formula in plan.formulas.items():
        if formula.reads_other_rows(replace(plan, formulas=earlier).apply(sample.head(FEW_ROWS))):
            raise UsageError(
                f'The source\'s SQL "{formula.sql}" reads other rows than its own. '
                "Write the figure as a constant, or compute it in a view's `aggregate`."
            )
        earlier[name] = formula
