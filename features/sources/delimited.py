"""CSV and TSV, gzipped or not, as columns of text.

Arrow parses them because it refuses a row with too few fields, which Polars would fill with nulls.
"""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.csv

from ...infra.errors import DataRefused
from ..settings import Source
from .formats import ending, open_text

BLOCK_BYTES = 16 << 20  # also the limit on one row
_NOT_UTF8 = "the text is not UTF-8. Save the file as UTF-8."


def records(file: Path, source: Source, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line that it starts on. Slow: for headers and messages."""
    with open_text(file) as text:
        lines = islice(text, source.skip_lines, None)
        reader, line = csv.reader(lines, delimiter=_separator(file, source), strict=strict), 1 + source.skip_lines
        for fields in reader:
            if len(fields) > 1 or "".join(fields).strip():
                yield line, fields
            line = reader.line_num + 1 + source.skip_lines


def layout(file: Path, source: Source, label: str | None = None) -> tuple[list[str], bool]:
    """The column names, and whether the first row holds them."""
    _, first = next(records(file, source), (0, []))
    if not first:
        raise DataRefused(f"{file}: the file is empty.")
    if "\ufffd" in "".join(first):
        raise DataRefused(f"{file}, line 1: {_NOT_UTF8}")
    header = [name.strip() for name in first]
    if source.columns is None or 2 * len(set(header) & set(source.columns)) > len(header):
        return header, True
    for names in (list(source.columns), [name for name in source.columns if name != label]):
        if len(names) == len(first):
            return names, False
    raise DataRefused(
        f"{file}, line 1: {len(first)} fields, where the source's `columns` names {len(source.columns)}. "
        "Without a header there is no telling which are missing or new."
    )


def read(file: Path, source: Source, wanted: Sequence[str], label: str | None = None) -> Iterator[pl.DataFrame]:
    names, has_header = layout(file, source, label)
    if repeated := [name for name, count in Counter(names).items() if count > 1 and name in wanted]:
        raise DataRefused(f'{file}: the header has "{repeated[0]}" more than once. Rename all but one.')
    positions = [str(index) for index in range(len(names))]
    chosen = {str(names.index(name)): name for name in wanted}
    included, last_value = list(dict.fromkeys([*chosen, positions[-1]])), None
    try:
        batches = pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(column_names=positions, block_size=BLOCK_BYTES, skip_rows=source.skip_lines),
            _parsing(_separator(file, source)),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(included, pa.large_string()),
                include_columns=included,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        for index, batch in enumerate(batches):
            last_value = batch[positions[-1]][-1].as_py() if len(batch) else last_value
            frame = pl.DataFrame(batch.select(list(chosen)).rename_columns(list(wanted)))
            yield frame.slice(int(has_header and index == 0))
        if last_value and "\n" in last_value:  # Arrow takes a quote that never closes to run to the end of the file
            _require_closed_quotes(file, source)
    except pa.ArrowInvalid as error:
        raise DataRefused(_explain(file, source, len(names), error)) from error


def line_of(file: Path, source: Source, row: int, label: str | None = None) -> int:
    _, has_header = layout(file, source, label)
    return next(islice(records(file, source), row + has_header, None))[0]


@cache  # so that no thread of Arrow's is left to free the handler, which aborts a Python that is exiting
def _parsing(separator: str) -> pyarrow.csv.ParseOptions:
    return pyarrow.csv.ParseOptions(
        delimiter=separator,
        newlines_in_values=True,
        invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
    )


def _separator(file: Path, source: Source) -> str:
    return source.separator or ("\t" if ending(file) == ".tsv" else ",")


def _require_closed_quotes(file: Path, source: Source) -> None:
    line = 0
    try:
        for start, fields in records(file, source, strict=True):
            line = start + "".join(fields).count("\n")
    except csv.Error:
        raise DataRefused(f"{file}, line {line + 1}: a quote opens and never closes.") from None


def _explain(file: Path, source: Source, width: int, error: Exception) -> str:
    for line, fields in records(file, source):
        if len(fields) != width:
            return (
                f"{file}, line {line}: {len(fields)} fields, where the first line has {width}. "
                "The file is cut short, has a stray line, or holds a separator in a value without quotes."
            )
        if "\ufffd" in "".join(fields):
            return f"{file}, line {line}: {_NOT_UTF8}"
    return f"{file}: {error}"
