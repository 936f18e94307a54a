"""A file of any format, as the columns that it stores. What is said here of its spelling goes no further."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from ...infra.errors import DataRefused
from ..settings import RESERVED_PREFIX, Source
from ..settings.spelling import NumberMarks
from . import delimited, json_lines, parquet, xc
from .files import partitions_of
from .formats import format_of
from .number_marks import plain_numbers

LINE = RESERVED_PREFIX + "line"  # a row's position in its file, from 0


@dataclass(frozen=True)
class StoredFile:
    path: Path
    source: Source
    label: str | None = None  # a column that a file without a header may leave out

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
        with self.refusing():
            match format_of(self.path, self.source):
                case "parquet":
                    return parquet.column_names(self.path)
                case "xc":
                    return xc.column_names(self.path)
                case "jsonl":
                    return json_lines.column_names(self.path)
                case _:
                    return delimited.layout(self.path, self.source, self.label)[0]

    def batches(
        self, wanted: Sequence[str], numbers: dict[str, NumberMarks], keep_empty_rows: bool
    ) -> Iterator[pl.DataFrame]:
        """Give columns under their stored names, with plainly written numbers, and `LINE`."""
        in_file = [name for name in dict.fromkeys(wanted) if name in self._header] or self._header[:1]
        constants = [pl.lit(value, pl.String).alias(name) for name, value in self.partitions.items()]
        constants = [constant for constant in constants if constant.meta.output_name() not in self._header]
        drops_empty_rows = len(in_file) > 1 and not keep_empty_rows and format_of(self.path, self.source) == "csv"
        done = 0
        with self.refusing():
            for frame in self._read(in_file):
                frame = frame.with_columns(
                    *constants, pl.int_range(done, done + len(frame), dtype=pl.Int64).alias(LINE)
                )
                done += len(frame)
                if drops_empty_rows:  # a spreadsheet's ",,,"
                    frame = frame.filter(pl.any_horizontal(frame[name].is_not_null() for name in in_file))
                yield self._with_plain_numbers(frame, numbers)

    def _with_plain_numbers(self, frame: pl.DataFrame, numbers: dict[str, NumberMarks]) -> pl.DataFrame:
        for stored, marks in numbers.items():
            if stored in frame.columns and frame[stored].dtype == pl.String:
                plain, is_another_way = plain_numbers(marks, frame[stored])
                if is_another_way is not None and len(rows := is_another_way.arg_true()):
                    raise DataRefused(
                        f'{self.place(frame[LINE][rows[0]])}: column "{stored}" holds "{frame[stored][rows[0]]}", '
                        f"and the source's `numbers` says that it is written like {marks}."
                    )
                frame = frame.with_columns(plain.alias(stored))
        return frame

    def _read(self, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
        match format_of(self.path, self.source):
            case "parquet":
                yield from parquet.read(self.path, wanted)
            case "xc":
                yield from xc.read(self.path, wanted)
            case "jsonl":
                yield from json_lines.read(self.path, wanted)
            case _:
                yield from delimited.read(self.path, self.source, wanted, self.label)

    @contextmanager
    def refusing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, csv.Error, pl.exceptions.PolarsError) as error:
            kind = format_of(self.path, self.source)
            raise DataRefused(f"{self.path} cannot be read as {kind}: {str(error).splitlines()[0]}") from error
