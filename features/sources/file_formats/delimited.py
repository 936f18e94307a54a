"""Reads CSV and TSV files as columns of text.

Arrow parses them because it refuses a row with too few fields, which Polars would fill with nulls.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.csv

from ....infra.errors import DataRefused
from ....infra.threads import prefetch
from ...settings import Source
from ...settings.spelling import DEFAULT_NULL_VALUES
from .detection import BYTE_ORDER_MARK, NOT_UTF8, is_utf8, open_bytes, open_text
from .dialect import Dialect, count_of

BLOCK_BYTES = 16 << 20  # also the limit on one row
_QUOTING_ADVICE = (
    "If quotes are ordinary characters in this file, set the source's `quote: none`. "
    'If it writes a quote as \\", set `escape: \\`.'
)

# Python's reader finds headers and line numbers, so it must accept any field that Arrow does.
csv.field_size_limit(max(csv.field_size_limit(), 2 * BLOCK_BYTES))


class RowsUnclear(DataRefused):
    """The text does not divide into rows and fields, which another `quote` or `escape` may mend."""


@dataclass(frozen=True)
class Header:
    """A file's column names, which are in its first row or else come from the source's `columns`."""

    names: list[str]
    is_in_file: bool

    @property
    def rows(self) -> int:
        """How many rows of the file the header takes up."""
        return 1 if self.is_in_file else 0


def read(file: Path, source: Source, wanted: Sequence[str], label: str | None = None) -> Iterator[pl.DataFrame]:
    """Give the wanted columns in batches, with null for what is empty or is one of the source's `null_values`."""
    header = read_header(file, source, label)
    for name, count in Counter(header.names).items():
        if count > 1 and name in wanted:
            raise DataRefused(f'{file}: the header has "{name}" more than once. Rename all but one.')

    # Arrow knows the columns by their positions, since the names of the unwanted ones may repeat.
    width = len(header.names)
    positions = [str(position) for position in range(width)]
    wanted_positions = [str(header.names.index(name)) for name in wanted]
    null_markers = DEFAULT_NULL_VALUES if source.null_values is None else source.null_values
    convert_options = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(wanted_positions, pa.large_string()),
        include_columns=wanted_positions,
        null_values=["", *null_markers],
        strings_can_be_null=True,
    )
    dialect = Dialect.of(file, source)
    rows_to_skip = header.rows
    try:
        for block in prefetch(_blocks(file, dialect, source.skip_lines)):
            read_options = pyarrow.csv.ReadOptions(column_names=positions, block_size=len(block) + 1, use_threads=False)
            table = pyarrow.csv.read_csv(pa.BufferReader(block), read_options, _parse_options(dialect), convert_options)
            if source.quote is None and _has_more_rows_without_quoting(block, dialect, width=width, rows=len(table)):
                raise RowsUnclear(_explain_swallowed_rows(file, source))
            yield pl.DataFrame(table.rename_columns(list(wanted))).slice(rows_to_skip)
            if len(table):
                rows_to_skip = 0
    except pa.ArrowInvalid as error:
        raise _first_fault(file, source, width) or RowsUnclear(f"{file}: {error}") from error


def read_header(file: Path, source: Source, label: str | None = None) -> Header:
    """Find the column names. A file without a header may leave out the column of the `label`."""
    line, first_row = next(_numbered_rows(file, source), (0, []))
    if not first_row:
        raise DataRefused(f"{file}: the file is empty.")
    if not is_utf8("".join(first_row)):
        raise DataRefused(f"{file}, line {line}: {NOT_UTF8}")

    names = [name.strip() for name in first_row]
    # Even where the source lists its `columns`, a first row that mostly repeats them is a header.
    if source.columns is None or len(set(names) & set(source.columns)) > len(names) / 2:
        return Header(names, is_in_file=True)
    without_label = [name for name in source.columns if name != label]
    for listed_names in (list(source.columns), without_label):
        if len(listed_names) == len(first_row):
            return Header(listed_names, is_in_file=False)
    raise RowsUnclear(
        f"{file}, line {line}: {len(first_row)} fields, where the source's `columns` names {len(source.columns)}. "
        "Without a header there is no telling which are missing or new."
    )


def line_of(file: Path, source: Source, row: int, label: str | None = None) -> int:
    """Give the line on which a row starts. Rows count from 0."""
    rows_before = read_header(file, source, label).rows + row
    line, _ = next(islice(_numbered_rows(file, source), rows_before, None))
    return line


def _numbered_rows(file: Path, source: Source, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Give each row with the line that it starts on. This is slow, and is meant for headers and messages."""
    dialect = Dialect.of(file, source)
    with open_text(file, errors="surrogateescape") as text:
        reader = csv.reader(
            islice(text, source.skip_lines, None),
            delimiter=dialect.separator,
            quotechar=dialect.quote,
            quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
            escapechar=dialect.escape,
            strict=strict,
        )
        line = source.skip_lines + 1
        try:
            for fields in reader:
                is_blank = len(fields) <= 1 and not "".join(fields).strip()
                if not is_blank:
                    yield line, fields
                line = source.skip_lines + reader.line_num + 1
        except csv.Error as error:
            fault = "closes in the middle of a value" if "expected after" in str(error) else "never closes"
            raise RowsUnclear(f"{file}, line {line}: a quote opens and {fault}. {_QUOTING_ADVICE}") from None


def _blocks(file: Path, dialect: Dialect, skip_lines: int) -> Iterator[pa.Buffer]:
    """Give the text below the title lines, in pieces that hold whole, well-formed rows.

    Arrow's streaming reader would also cut a file into blocks, but lets stray quotes through. See `dialect.py`.
    """
    with open_bytes(file) as stream:
        stream.read(_title_bytes(file, skip_lines))
        unfinished_row = b""  # the end of one block, with which the next starts
        is_last_block = False
        while not is_last_block:
            block = pa.allocate_buffer(BLOCK_BYTES)  # Arrow's own memory, which its threads free without Python
            view = memoryview(block).cast("B")
            view[: len(unfinished_row)] = unfinished_row
            size = len(unfinished_row) + stream.readinto(view[len(unfinished_row) :])
            is_last_block = size < BLOCK_BYTES
            if is_last_block and (not size or view[size - 1] != ord("\n")):  # the last line has no end of its own
                view[size] = ord("\n")
                size += 1

            end = dialect.end_of_rows(block[:size])
            if not end or (is_last_block and end < size):
                raise pa.ArrowInvalid(f"a row has a stray quote, or is longer than {BLOCK_BYTES >> 20} MiB.")
            yield dialect.with_literal_backslashes(block[:end])
            unfinished_row = view[end:size].tobytes()


def _title_bytes(file: Path, skip_lines: int) -> int:
    """Measure what comes before the table: a byte order mark, and the title lines."""
    with open_bytes(file) as stream:
        start = stream.read(BLOCK_BYTES if skip_lines else len(BYTE_ORDER_MARK))
    if skip_lines:
        *_, after_titles = re.split(rb"\r\n|\r|\n", start, maxsplit=skip_lines)
        return len(start) - len(after_titles)
    return len(start) if start == BYTE_ORDER_MARK else 0


@cache  # so that no thread of Arrow's is left to free the handler, which aborts a Python that is exiting
def _parse_options(dialect: Dialect) -> pyarrow.csv.ParseOptions:
    return pyarrow.csv.ParseOptions(
        delimiter=dialect.separator,
        quote_char=dialect.quote or False,
        escape_char=dialect.escape or False,
        newlines_in_values=True,
        invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
    )


def _has_more_rows_without_quoting(block: pa.Buffer, dialect: Dialect, *, width: int, rows: int) -> bool:
    """Notice two stray quotes, such as those of `"red shoes` and `tv 55"`, that make one value of the rows between."""
    if not count_of(dialect.quote, block):
        return False
    line_ends = count_of("\n", block)
    if line_ends <= 1:  # lines end as on an old Mac
        line_ends = count_of("\r", block)
    if line_ends <= rows:
        return False
    text = pl.Series([block.to_pybytes().decode(errors="replace")])
    lines = text.str.extract_all(r"[^\r\n]+")[0].str.strip_chars(" ")
    is_full_row = (lines.str.count_matches(dialect.separator, literal=True) == width - 1) & (lines != "")
    return is_full_row.sum() > rows


def _explain_swallowed_rows(file: Path, source: Source) -> str:
    """Name the value that spans the most lines."""

    def count_lines(fields: list[str]) -> int:
        return len("".join(fields).splitlines())

    line, fields = max(_numbered_rows(file, source), key=lambda row: count_lines(row[1]))
    return (
        f"{file}, line {line}: a quote makes one value of {count_lines(fields):,} lines that each look like a row. "
        "If they are rows, set the source's `quote: none`. If they are one value, set `quote: '\"'`."
    )


def _first_fault(file: Path, source: Source, width: int) -> DataRefused | None:
    """Find the line that Arrow could not read, since its own messages name none."""
    for line, fields in _numbered_rows(file, source, strict=True):
        if not is_utf8("".join(fields)):
            return DataRefused(f"{file}, line {line}: {NOT_UTF8}")
        if len(fields) != width:
            return RowsUnclear(
                f"{file}, line {line}: {len(fields)} fields, where the first line has {width}. The file is cut short, "
                f"has a stray line, or holds a separator in a value without quotes. {_QUOTING_ADVICE}"
            )
    return None
