"""Reads a file of any format in batches, raw or typed."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from ...infra.errors import DataRefused
from ...infra.settings import suggest
from ..settings import Source
from . import delimited, xc
from .columns import Column
from .files import format_of

BATCH_ROWS = 200_000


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


def convert(raw: pl.DataFrame, columns: Sequence[Column], first_row: int = 0) -> tuple[pl.DataFrame, list[Misfit]]:
    typed, misfits = {}, []
    for column in columns:
        typed[column.target], bad = column.typed(raw[column.name])
        if bad is not None and len(rows := bad.arg_true()):
            value = raw[column.name].slice(rows[0], 1).to_list()[0]
            misfits.append(Misfit(column, len(rows), first_row + rows[0], value))
    return pl.DataFrame(typed), misfits


def explain_absent(place: object, name: str, present: Sequence[str]) -> str:
    if len(present) == 1 and any(mark in present[0] for mark in ",;\t|"):
        return f'{place}: no column "{name}": the first line reads as one column. Set the source\'s `separator`.'
    return f'{place}: no column "{name}". {suggest(name, present)}'


@dataclass(frozen=True)
class SourceFile:
    path: Path
    source: Source
    label: str | None = None  # a column that a file without a header may leave out

    def column_names(self) -> list[str]:
        with self._refusing():
            match format_of(self.path, self.source):
                case "parquet":
                    return self._parquet().collect_schema().names()
                case "xc":
                    return xc.column_names(self.path)
                case _:
                    return delimited.layout(self.path, self.source, self.label)[0]

    def raw(self, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
        with self._refusing():
            match format_of(self.path, self.source):
                case "parquet":
                    scan = self._parquet().select(pl.col(name) for name in wanted)
                    for start in range(0, scan.select(pl.len()).collect().item(), BATCH_ROWS):
                        yield scan.slice(start, BATCH_ROWS).collect()
                case "xc":
                    yield from xc.read(self.path, wanted)
                case _:
                    yield from delimited.read(self.path, self.source, wanted, self.label)

    def typed(self, columns: Sequence[Column]) -> Iterator[tuple[pl.DataFrame, list[Misfit]]]:
        row = 0
        for raw in self.raw(list(dict.fromkeys(column.name for column in columns))):
            if len(raw):
                yield convert(raw, columns, row)
            row += len(raw)

    def strictly_typed(self, columns: Sequence[Column]) -> Iterator[pl.DataFrame]:
        """Stops at the first column that is absent or value that does not fit."""
        present = self.column_names()
        for column in columns:
            if column.name not in present:
                raise DataRefused(explain_absent(self.path, column.name, present))
        for frame, misfits in self.typed(columns):
            if misfits:
                raise DataRefused(misfits[0].explain(self.place(misfits[0].row)))
            yield frame

    def place(self, row: int) -> str:
        """Where a person finds a row."""
        match format_of(self.path, self.source):
            case "parquet":
                return f"{self.path}, row {row + 1}"
            case "xc":
                return f"{self.path}, line {row + 2}"
            case _:
                return f"{self.path}, line {delimited.line_of(self.path, self.source, row, self.label)}"

    def _parquet(self) -> pl.LazyFrame:
        return pl.scan_parquet(self.path, glob=False, hive_partitioning=False)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, csv.Error, pl.exceptions.PolarsError) as error:
            kind = format_of(self.path, self.source)
            raise DataRefused(f"{self.path} cannot be read as {kind}: {str(error).splitlines()[0]}") from error
