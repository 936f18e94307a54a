"""Reads a file of any format as the columns that it stores.

The source's spelling keys, such as `null_values`, `numbers` and `lists`, are applied here, so later code sees
plain values.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from ....infra.errors import DataRefused
from ...settings import RESERVED_PREFIX, Source
from ...settings.spelling import NumberMarks
from ...values.number_marks import DECIMAL_COMMAS, may_have_thousands_points, plain_numbers
from ...values.respelling import list_spelling_in_file, respell
from ...values.types import Typed
from . import delimited, json_lines, parquet, xc
from .detection import READ_ERRORS, format_of
from .json_parts import keys_left_out
from .partitions import partitions_of

LINE = RESERVED_PREFIX + "line"  # a row's position in its file, from 0


@dataclass(frozen=True)
class StoredFile:
    """One file of a source, before the source's `rename`, `derive` and `where`."""

    path: Path
    source: Source
    label: str | None = None  # a column that a file without a header may leave out

    @cached_property
    def format(self) -> str:
        return format_of(self.path, self.source)

    @cached_property
    def partitions(self) -> dict[str, str | None]:
        return partitions_of(self.path)

    @cached_property
    def stored_columns(self) -> list[str]:
        """The file's own columns and its partitions, as they are named there."""
        return list(dict.fromkeys([*self._header, *self.partitions]))

    def place(self, row: int) -> str:
        """Say where a person finds a row, as in "clicks.csv, line 12". Rows count from 0."""
        match self.format:
            case "parquet":
                return f"{self.path}, row {row + 1}"
            case "xc":
                return f"{self.path}, line {xc.line_of(row)}"
            case "jsonl":
                return f"{self.path}, line {json_lines.line_of(self.path, row)}"
            case _:
                return f"{self.path}, line {delimited.line_of(self.path, self.source, row, self.label)}"

    def batches(
        self, wanted: Sequence[str], *, number_marks: dict[str, NumberMarks], to_score: bool
    ) -> Iterator[pl.DataFrame]:
        """Give columns under their stored names, with plain nulls, numbers and lists, and with `LINE`.

        A file that is read `to_score` keeps its empty rows, since each row must get a score. Nor is it refused for
        numbers that read two ways, which a few rows can do by chance.
        """
        # If only partitions are wanted, some stored column still has to say how long each batch is.
        in_file = [name for name in dict.fromkeys(wanted) if name in self._header] or self._header[:1]
        partition_columns = [
            pl.lit(value, pl.String).alias(name) for name, value in self.partitions.items() if name not in self._header
        ]
        drops_empty_rows = self.format == "csv" and len(in_file) > 1 and not to_score
        rows_read = 0
        with self.refusing_read_errors():
            for frame in self._read(in_file):
                positions = pl.int_range(rows_read, rows_read + len(frame), dtype=pl.Int64)
                frame = frame.with_columns(*partition_columns, positions.alias(LINE))
                rows_read += len(frame)
                if drops_empty_rows:  # a spreadsheet's ",,,"
                    frame = frame.filter(pl.any_horizontal(frame[name].is_not_null() for name in in_file))
                if not to_score:
                    self._refuse_ambiguous_numbers(frame, number_marks)
                frame = self._with_nulls(frame)
                frame = self._with_plain_numbers(frame, number_marks)
                yield self._with_plain_lists(frame)

    @contextmanager
    def refusing_read_errors(self) -> Iterator[None]:
        """Turn the errors of the libraries that read this file into a refusal that names it."""
        try:
            yield
        except (*READ_ERRORS, pl.exceptions.PolarsError) as error:
            raise DataRefused(f"{self.path} cannot be read as {self.format}: {str(error).splitlines()[0]}") from error

    @cached_property
    def _header(self) -> list[str]:
        with self.refusing_read_errors():
            match self.format:
                case "parquet":
                    return parquet.column_names(self.path)
                case "xc":
                    return xc.column_names(self.path)
                case "jsonl":
                    keys = json_lines.column_names(self.path)
                    return keys + keys_left_out(self.path, self.source, present=[*keys, *self.partitions])
                case _:
                    return delimited.read_header(self.path, self.source, self.label).names

    def _read(self, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
        match self.format:
            case "parquet":
                return parquet.read(self.path, wanted)
            case "xc":
                return xc.read(self.path, wanted)
            case "jsonl":
                return json_lines.read(self.path, wanted)
            case _:
                return delimited.read(self.path, self.source, wanted, self.label)

    def _with_nulls(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Apply the source's `null_values`, unless the CSV parser has done so."""
        if not self.source.null_values or self.format == "csv":
            return frame
        return frame.with_columns(respell(column, null_markers=self.source.null_values).values for column in frame)

    def _with_plain_numbers(self, frame: pl.DataFrame, number_marks: dict[str, NumberMarks]) -> pl.DataFrame:
        for name, marks in number_marks.items():
            if name in frame.columns and frame[name].dtype == pl.String:
                plain = plain_numbers(marks, frame[name])
                self._refuse_misfits(plain, frame, name, claim=f"`numbers` says that it is written like {marks}")
                frame = frame.with_columns(plain.values.alias(name))
        return frame

    def _with_plain_lists(self, frame: pl.DataFrame) -> pl.DataFrame:
        for name in frame.columns:
            if spelling := list_spelling_in_file(self.source, name):
                lists = respell(frame[name], null_markers=None, list_spelling=spelling)
                self._refuse_misfits(lists, frame, name, claim="`lists` says that it is a whole list of keys")
                frame = frame.with_columns(lists.values.alias(name))
        return frame

    def _refuse_ambiguous_numbers(self, frame: pl.DataFrame, number_marks: dict[str, NumberMarks]) -> None:
        """Refuse a column such as 4.387, in a file whose other columns have decimal commas, until it is spelled."""
        has_decimal_commas = any(marks in DECIMAL_COMMAS for marks in number_marks.values())
        if self.format != "csv" or not has_decimal_commas:
            return
        claim = (
            "other numbers have decimal commas, so the point may mark thousands. "
            'Add the column to `numbers`, as "1.234,5" if it does, or as "1234.5" if not'
        )
        for text in frame.select(pl.col(pl.String)):
            is_spelled = text.name in number_marks or text.name in self.source.lists
            if not is_spelled and may_have_thousands_points(text):
                has_point = text.str.contains(".", literal=True)
                self._refuse_misfits(Typed(text, is_misfit=has_point), frame, text.name, claim=claim)

    def _refuse_misfits(self, typed: Typed, frame: pl.DataFrame, name: str, *, claim: str) -> None:
        """Refuse the file at a column's first misfit, which goes against what the source's settings `claim`."""
        row = typed.first_misfit()
        if row is not None:
            place = self.place(frame[LINE][row])
            raise DataRefused(f'{place}: column "{name}" holds "{frame[name][row][:60]}", and the source\'s {claim}.')
