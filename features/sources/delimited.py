"""CSV and TSV, as columns of text.

Arrow parses them because it refuses a row with too few fields, which Polars would fill with nulls.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.csv

from ...infra.errors import DataRefused
from ...infra.threads import prefetch
from ..settings import Source
from ..settings.spelling import DEFAULT_NULL_VALUES
from .dialect import Dialect, count_of
from .formats import BYTE_ORDER_MARK, NOT_UTF8, is_utf8, open_bytes, open_text

BLOCK_BYTES = 16 << 20  # also the limit on one row
_QUOTING_ADVICE = (
    "If quotes are ordinary characters in this file, set the source's `quote: none`. "
    'If it writes a quote as \\", set `escape: \\`.'
)

# Python's reader finds headers and line numbers, so it must accept any field that Arrow does.
csv.field_size_limit(max(csv.field_size_limit(), 2 * BLOCK_BYTES))


class RowsUnclear(DataRefused):
    """The text does not divide into rows and fields, which another `quote` or `escape` may mend."""


def records(file: Path, source: Source, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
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
                if len(fields) > 1 or "".join(fields).strip():
                    yield line, fields
                line = source.skip_lines + reader.line_num + 1
        except csv.Error as error:
            fault = "closes in the middle of a value" if "expected after" in str(error) else "never closes"
            raise RowsUnclear(f"{file}, line {line}: a quote opens and {fault}. {_QUOTING_ADVICE}") from None


def layout(file: Path, source: Source, label: str | None = None) -> tuple[list[str], bool]:
    """Give the column names, and say whether the first row holds them."""
    line, first = next(records(file, source), (0, []))
    if not first:
        raise DataRefused(f"{file}: the file is empty.")
    if not is_utf8("".join(first)):
        raise DataRefused(f"{file}, line {line}: {NOT_UTF8}")
    header = [name.strip() for name in first]
    if source.columns is None or 2 * len(set(header) & set(source.columns)) > len(header):
        return header, True
    for names in (list(source.columns), [name for name in source.columns if name != label]):
        if len(names) == len(first):
            return names, False
    raise RowsUnclear(
        f"{file}, line {line}: {len(first)} fields, where the source's `columns` names {len(source.columns)}. "
        "Without a header there is no telling which are missing or new."
    )


def read(file: Path, source: Source, wanted: Sequence[str], label: str | None = None) -> Iterator[pl.DataFrame]:
    """Give the wanted columns in batches, with null for what is empty or is one of the source's `null_values`."""
    names, has_header = layout(file, source, label)
    if repeated := [name for name, count in Counter(names).items() if count > 1 and name in wanted]:
        raise DataRefused(f'{file}: the header has "{repeated[0]}" more than once. Rename all but one.')
    dialect = Dialect.of(file, source)
    positions = [str(index) for index in range(len(names))]
    chosen = [str(names.index(name)) for name in wanted]
    converting = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(chosen, pa.large_string()),
        include_columns=chosen,
        null_values=["", *(DEFAULT_NULL_VALUES if source.null_values is None else source.null_values)],
        strings_can_be_null=True,
    )
    header_rows = int(has_header)
    try:
        for block in prefetch(_blocks(file, dialect, source.skip_lines)):
            reading = pyarrow.csv.ReadOptions(column_names=positions, block_size=len(block) + 1, use_threads=False)
            table = pyarrow.csv.read_csv(pa.BufferReader(block), reading, _parsing(dialect), converting)
            if source.quote is None and _has_more_rows_without_quoting(block, dialect, len(names), len(table)):
                raise RowsUnclear(_explain_swallowed_rows(file, source))
            yield pl.DataFrame(table.rename_columns(list(wanted))).slice(header_rows)
            if len(table):
                header_rows = 0
    except pa.ArrowInvalid as error:
        raise _first_fault(file, source, len(names)) or RowsUnclear(f"{file}: {error}") from error


def line_of(file: Path, source: Source, row: int, label: str | None = None) -> int:
    """Give the line on which a row starts. Rows count from 0."""
    _, has_header = layout(file, source, label)
    return next(islice(records(file, source), row + has_header, None))[0]


def _blocks(file: Path, dialect: Dialect, skip_lines: int) -> Iterator[pa.Buffer]:
    """Give the text below the title lines, in pieces that hold whole, well-formed rows."""
    with open_bytes(file) as stream:
        stream.read(_title_bytes(file, skip_lines))
        rest, has_ended = b"", False
        while not has_ended:
            text = pa.allocate_buffer(BLOCK_BYTES)  # Arrow's own memory, which its threads free without Python
            view = memoryview(text).cast("B")
            view[: len(rest)] = rest
            size = len(rest) + stream.readinto(view[len(rest) :])
            has_ended = size < BLOCK_BYTES
            if has_ended and (not size or view[size - 1] != ord("\n")):  # the last line has no end of its own
                view[size] = ord("\n")
                size += 1
            end = dialect.end_of_rows(text[:size])
            if not end or (has_ended and end < size):
                raise pa.ArrowInvalid(f"a row has a stray quote, or is longer than {BLOCK_BYTES >> 20} MiB.")
            yield dialect.with_literal_backslashes(text[:end])
            rest = view[end:size].tobytes()


def _title_bytes(file: Path, skip_lines: int) -> int:
    """Measure what comes before the table: a byte order mark, and the title lines."""
    with open_bytes(file) as stream:
        start = stream.read(BLOCK_BYTES if skip_lines else len(BYTE_ORDER_MARK))
    if skip_lines:
        return len(start) - len(re.split(rb"\r\n|\r|\n", start, maxsplit=skip_lines)[-1])
    return len(start) if start == BYTE_ORDER_MARK else 0


@cache  # so that no thread of Arrow's is left to free the handler, which aborts a Python that is exiting
def _parsing(dialect: Dialect) -> pyarrow.csv.ParseOptions:
    return pyarrow.csv.ParseOptions(
        delimiter=dialect.separator,
        quote_char=dialect.quote or False,
        escape_char=dialect.escape or False,
        newlines_in_values=True,
        invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
    )


def _has_more_rows_without_quoting(block: pa.Buffer, dialect: Dialect, width: int, rows: int) -> bool:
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
    spans = ((len("".join(fields).splitlines()), -line) for line, fields in records(file, source))
    lines, negated_start = max(spans)
    return (
        f"{file}, line {-negated_start}: a quote makes one value of {lines:,} lines that each look like a row. "
        "If they are rows, set the source's `quote: none`. If they are one value, set `quote: '\"'`."
    )


def _first_fault(file: Path, source: Source, width: int) -> DataRefused | None:
    """Find the line that Arrow could not read, since its own messages name none."""
    for line, fields in records(file, source, strict=True):
        if not is_utf8("".join(fields)):
            return DataRefused(f"{file}, line {line}: {NOT_UTF8}")
        if len(fields) != width:
            return RowsUnclear(
                f"{file}, line {line}: {len(fields)} fields, where the first line has {width}. The file is cut short, "
                f"has a stray line, or holds a separator in a value without quotes. {_QUOTING_ADVICE}"
            )
    return None
