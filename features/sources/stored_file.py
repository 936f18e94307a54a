"""A file of any format, as the columns that it stores. What is said here of its spelling goes no further."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from ...infra.errors import DataRefused
from ..settings import RESERVED_PREFIX, Source
from ..settings.spelling import NumberMarks
from ..values.number_marks import DECIMAL_COMMAS, may_have_thousands_points, plain_numbers
from ..values.respelling import list_spelling_in_file, respell
from . import delimited, json_lines, parquet, xc
from .files import partitions_of
from .formats import READ_ERRORS, format_of
from .json_parts import keys_left_out

LINE = RESERVED_PREFIX + "line"  # a row's position in its file, from 0


@dataclass(frozen=True)
class StoredFile:
    path: Path
    source: Source
    label: str | None = None  # a column that a file without a header may leave out

    @cached_property
    def format(self) -> str:
        return format_of(self.path, self.source)

    def place(self, row: int) -> str:
        """Where a person finds a row."""
        match self.format:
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
            match self.format:
                case "parquet":
                    return parquet.column_names(self.path)
                case "xc":
                    return xc.column_names(self.path)
                case "jsonl":
                    own = json_lines.column_names(self.path)
                    return own + keys_left_out(self.path, self.source, [*own, *self.partitions])
                case _:
                    return delimited.layout(self.path, self.source, self.label)[0]

    def batches(
        self, wanted: Sequence[str], numbers: dict[str, NumberMarks], keep_empty_rows: bool
    ) -> Iterator[pl.DataFrame]:
        """Give columns under their stored names, with plain nulls, numbers and lists, and `LINE`."""
        in_file = [name for name in dict.fromkeys(wanted) if name in self._header] or self._header[:1]
        constants = [pl.lit(value, pl.String).alias(name) for name, value in self.partitions.items()]
        constants = [constant for constant in constants if constant.meta.output_name() not in self._header]
        drops_empty_rows = len(in_file) > 1 and not keep_empty_rows and self.format == "csv"
        done = 0
        with self.refusing():
            for frame in self._read(in_file):
                frame = frame.with_columns(
                    *constants, pl.int_range(done, done + len(frame), dtype=pl.Int64).alias(LINE)
                )
                done += len(frame)
                if drops_empty_rows:  # a spreadsheet's ",,,"
                    frame = frame.filter(pl.any_horizontal(frame[name].is_not_null() for name in in_file))
                if not keep_empty_rows:  # a few rows to score can look ambiguous by chance
                    self._require_certain_numbers(frame, numbers)
                frame = self._with_nulls(frame)
                frame = self._with_plain_numbers(frame, numbers)
                yield self._with_plain_lists(frame)

    def _with_nulls(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Apply the source's `null_values` to formats that have nulls of their own. The CSV reader applies them."""
        if not self.source.null_values or self.format == "csv":
            return frame
        return frame.with_columns(respell(column, null_markers=self.source.null_values).values for column in frame)

    def _with_plain_numbers(self, frame: pl.DataFrame, numbers: dict[str, NumberMarks]) -> pl.DataFrame:
        for stored, marks in numbers.items():
            if stored in frame.columns and frame[stored].dtype == pl.String:
                plain, is_another_way = plain_numbers(marks, frame[stored])
                self._refuse_any(is_another_way, frame, stored, f"`numbers` says that it is written like {marks}")
                frame = frame.with_columns(plain.alias(stored))
        return frame

    def _with_plain_lists(self, frame: pl.DataFrame) -> pl.DataFrame:
        for stored in frame.columns:
            if spelling := list_spelling_in_file(self.source, stored):
                plain, is_malformed = respell(frame[stored], null_markers=None, list_spelling=spelling)
                self._refuse_any(is_malformed, frame, stored, "`lists` says that it is a whole list of keys")
                frame = frame.with_columns(plain.alias(stored))
        return frame

    def _require_certain_numbers(self, frame: pl.DataFrame, numbers: dict[str, NumberMarks]) -> None:
        """Refuse a column such as 4.387, in a file whose other columns have decimal commas, until it is spelled."""
        if self.format != "csv" or not set(numbers.values()) & set(DECIMAL_COMMAS):
            return
        for text in frame.select(pl.col(pl.String)):
            if text.name not in (*numbers, *self.source.lists) and may_have_thousands_points(text):
                claim = (
                    "other numbers have decimal commas, so the point may mark thousands. "
                    'Add the column to `numbers`, as "1.234,5" if it does, or as "1234.5" if not'
                )
                self._refuse_any(text.str.contains(".", literal=True), frame, text.name, claim)

    def _refuse_any(self, is_wrong: pl.Series | None, frame: pl.DataFrame, stored: str, claim: str) -> None:
        """Refuse the file at the first marked value, which goes against what the source claims."""
        if is_wrong is not None and len(rows := is_wrong.arg_true()):
            place = self.place(frame[LINE][rows[0]])
            value = frame[stored][rows[0]][:60]
            raise DataRefused(f'{place}: column "{stored}" holds "{value}", and the source\'s {claim}.')

    def _read(self, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
        match self.format:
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
        except (*READ_ERRORS, pl.exceptions.PolarsError) as error:
            raise DataRefused(f"{self.path} cannot be read as {self.format}: {str(error).splitlines()[0]}") from error
