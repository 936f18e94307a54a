"""Reads a file of any format in batches, raw or typed."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from ...infra.ahead import ahead, thread_map
from ...infra.errors import DataRefused
from ...infra.settings import suggest
from ..settings import RESERVED_PREFIX, Source
from . import delimited, json_lines, sql, xc
from .columns import TIME, Column
from .files import format_of, partitions_of

BATCH_ROWS = 200_000
FEW_ROWS = 10_000  # not worth several threads
LINE = RESERVED_PREFIX + "line"  # a row's position in its file, from 0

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
    to_score: bool = False  # then no row is filtered out, and a derived column is made only if it can be

    def column_names(self) -> list[str]:
        return list(dict.fromkeys([*self._stored, *self.partitions, *self._derived]))

    def raw(self, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The wanted columns, and then `LINE`."""
        where = None if self.to_score else self.source.where
        expressions = [*self._derived.values(), *filter(None, [where])]
        needed = list(dict.fromkeys([*wanted, *(name for text in expressions for name in sql.columns_in(text))]))
        if absent := [name for name in needed if name not in self.column_names()]:
            raise DataRefused(explain_absent(self.path, absent[0], self.column_names()))
        stored = {name: self._stored[name] for name in needed if name in self._stored} or dict(
            [next(iter(self._stored.items()))]
        )
        done = 0
        with self._refusing():
            for frame in self._batches(list(stored.values())):
                frame.columns = list(stored)
                constants = [pl.lit(v, pl.String).alias(k) for k, v in self.partitions.items() if k not in self._stored]
                frame = frame.with_columns(
                    *constants, pl.int_range(done, done + len(frame), dtype=pl.Int64).alias(LINE)
                )
                done += len(frame)
                if len(stored) > 1 and not self.to_score and format_of(self.path, self.source) == "csv":
                    frame = frame.filter(pl.any_horizontal(pl.col(*stored).is_not_null()))  # a spreadsheet's ",,," rows
                for name, text in self._derived.items():
                    frame = frame.with_columns(sql.evaluate(frame, text).alias(name))
                yield (frame.filter(sql.evaluate(frame, where)) if where else frame).select(*wanted, LINE)

    def typed(
        self, columns: Sequence[Column], keep: TimeFilter | None = None
    ) -> Iterator[tuple[pl.DataFrame, list[Misfit], int]]:
        """Each batch with `LINE`, its misfits, and how many rows `keep` left out of it before they were looked at."""
        time = next((column for column in columns if column.target == TIME), None)
        for raw in ahead(self.raw(list(dict.fromkeys(column.name for column in columns)))):
            kept = raw.filter(keep(time.typed(raw[time.name])[0])) if keep and time else raw
            frame, misfits = convert(kept, columns)
            yield frame.with_columns(kept[LINE]), misfits, len(raw) - len(kept)

    def strictly_typed(self, columns: Sequence[Column]) -> Iterator[pl.DataFrame]:
        """Stops at the first column that is absent or value that does not fit."""
        for frame, misfits, _ in self.typed(columns):
            if misfits:
                raise DataRefused(misfits[0].explain(self.place(misfits[0].row)))
            if len(frame):
                yield frame.drop(LINE)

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
    def _stored(self) -> dict[str, str]:
        """The file's own columns: each one's name in the project, and in the file."""
        with self._refusing():
            match format_of(self.path, self.source):
                case "parquet":
                    names = self._parquet().collect_schema().names()
                case "xc":
                    names = xc.column_names(self.path)
                case "jsonl":
                    names = json_lines.column_names(self.path)
                case _:
                    names = delimited.layout(self.path, self.source, self.label)[0]
        renamed = {old: new for old, new in self.source.rename.items() if new not in names}
        return {renamed.get(name, name): name for name in names}

    @cached_property
    def _derived(self) -> dict[str, str]:
        known, derived = {*self._stored, *self.partitions}, {}
        for name, text in self.source.derive.items():
            if not self.to_score or set(sql.columns_in(text)) <= known:
                derived[name] = text
                known.add(name)
        return derived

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
