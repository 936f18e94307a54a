"""Guesses a file's format, separator, title lines and quoting."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import polars as pl

from ...features.settings import Source, is_usable
from ...features.sources.file_formats import xc
from ...features.sources.file_formats.delimited import RowsUnclear
from ...features.sources.file_formats.detection import READ_ERRORS, format_of, open_text
from ...features.sources.file_formats.stored_file import LINE, StoredFile
from ...features.values.numbers import numbers
from ...infra.errors import DataRefused, UsageError

SEPARATORS = ",\t;|\x01"  # the last is Hive's
SAMPLE_CHARACTERS = 1 << 20
SAMPLE_LINES = 200
_BARE_QUOTE = re.compile(r'(^|\t)[^"\t][^\t]*"')  # inside a field of a TSV file that does not start with one


@dataclass(frozen=True)
class _Reading:
    """One way to split a file's first lines into fields."""

    separator: str
    rows: list[list[str]]
    width: int  # the commonest number of fields
    rows_of_that_width: int

    @classmethod
    def of(cls, separator: str, rows: list[list[str]]) -> _Reading:
        widths = Counter(len(row) for row in rows if row)
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        return cls(separator=separator, rows=rows, width=width, rows_of_that_width=count)

    def merit(self) -> tuple[bool, int, int]:
        """Prefer several columns, then the most rows that agree, then the most columns."""
        return self.width > 1, self.rows_of_that_width, self.width


def likely_sources(path: str, *, first_file: Path, no_header: bool) -> Iterator[Source]:
    """Give ways to read a source, the likeliest first. The next is for when one does not divide the text into rows."""
    if format_of(first_file, Source(path=path)) in ("parquet", "jsonl"):
        yield Source(path=path)
        return
    lines = _first_lines(first_file)
    if xc.HEADER.fullmatch(lines[0].strip()):
        yield Source(path=path, format="xc")
        return
    standard = _with_standard_quoting(path, first_file, lines[:SAMPLE_LINES], no_header=no_header)
    yield from _quotings(first_file, standard, lines)


def _first_lines(file: Path) -> list[str]:
    try:
        with open_text(file) as text:
            lines = text.readlines(SAMPLE_CHARACTERS)
    except READ_ERRORS as error:
        raise DataRefused(f"{file} cannot be read as text: {error}") from error
    if not "".join(lines).strip():
        raise DataRefused(f"{file}: the file is empty.")
    return lines


def _with_standard_quoting(path: str, file: Path, lines: list[str], *, no_header: bool) -> Source:
    """Find the separator, and the line on which the table starts. `csv.Sniffer` knows nothing of title lines."""
    readings = [_Reading.of(separator, rows) for separator in SEPARATORS for rows in _ways_to_split(lines, separator)]
    best = max(readings, key=_Reading.merit)

    def is_title(row: list[str]) -> bool:
        """Recognise a title, a comment or a `sep=` line, which is narrower than the table or mostly empty."""
        filled_fields = sum(1 for field in row if field)
        is_mostly_empty = best.width > 2 and filled_fields <= best.width / 2
        return len(row) < best.width or (is_mostly_empty and not no_header)

    title_lines = len(list(takewhile(is_title, best.rows)))
    if title_lines == len(best.rows):  # then the table itself is mostly empty
        title_lines = 0

    if no_header:
        columns = tuple(f"c{index + 1}" for index in range(best.width))
        return Source(path=path, separator=best.separator, columns=columns, skip_lines=title_lines)
    if _looks_like_data([name.strip() for name in best.rows[title_lines]]):
        raise UsageError(
            f"{file}: line {title_lines + 1} looks like data, not column names. "
            "Add --no-header to name them c1, c2, ..."
        )
    return Source(path=path, separator=best.separator, skip_lines=title_lines)


def _ways_to_split(lines: list[str], separator: str) -> Iterator[list[list[str]]]:
    """Split the lines with each usual quoting. Most split each line by itself, so a stray quote spoils no other."""
    yield [next(csv.reader([line], delimiter=separator)) for line in lines]
    yield [next(csv.reader([line], delimiter=separator, escapechar="\\")) for line in lines]
    yield [next(csv.reader([line], delimiter=separator, quotechar="'")) for line in lines]
    yield list(csv.reader(lines, delimiter=separator))  # for values of several lines


def _looks_like_data(header: list[str]) -> bool:
    """Say whether too many of the names are numbers for a header."""
    if header[:3] == ["0", "1", "2"]:  # as pandas names columns
        return False
    numeric = [name for name in header if name.lstrip("-").replace(".", "", 1).isdecimal()]
    return len(numeric) > len(header) / 4


def _quotings(file: Path, standard: Source, lines: list[str]) -> Iterator[Source]:
    """Give the source with each `quote` and `escape` that the file may have, the likeliest first."""
    separator = standard.separator or ","

    def spelled(**keys: str) -> Source:
        return standard.model_copy(update=keys)

    if _has_single_quotes(lines, separator):
        yield spelled(quote="'")
        yield spelled(quote="'", escape="\\")
    # A program that quotes would have quoted a value such as `tv 55"`.
    is_tsv_with_bare_quotes = separator == "\t" and any(map(_BARE_QUOTE.search, lines))
    if is_tsv_with_bare_quotes and _may_be_unquoted(file, standard):
        yield spelled(quote="none")
    yield standard
    yield spelled(escape="\\")
    yield spelled(quote="none" if _may_be_unquoted(file, standard) else '"')
    if any("\\" + separator in line for line in lines):  # as MySQL and Hive write one in a value
        yield spelled(quote="none", escape="\\")


def _has_single_quotes(lines: list[str], separator: str) -> bool:
    """Say whether most lines have a value in single quotes, and none has one in double quotes."""
    mark = re.escape(separator)
    if any(re.search(rf'(^|{mark})"', line) for line in lines):
        return False
    quoted = [line for line in lines if re.search(rf"(^|{mark})'[^']*'({mark}|\s*$)", line)]
    return len(quoted) > len(lines) / 2


def _may_be_unquoted(file: Path, source: Source) -> bool:
    """Say whether the first rows make sense if a quote is an ordinary character."""
    unquoted = _first_rows(file, source, quote="none")
    if unquoted is None:
        return False
    if any(text.str.contains(r'^".*"$').sum() > text.count() / 2 for text in unquoted):
        return False  # a column that is mostly in quotes was quoted on purpose
    quoted = _first_rows(file, source, quote='"')
    if quoted is None or quoted.width != unquoted.width:
        return True
    # The lines of one long value would put words into the columns of numbers.
    extra_rows = len(unquoted) - len(quoted)
    numeric_columns = [after for before, after in zip(quoted, unquoted, strict=True) if not _count_words(before)]
    return all(_count_words(column) <= extra_rows / 2 for column in numeric_columns)


def _first_rows(file: Path, source: Source, *, quote: str) -> pl.DataFrame | None:
    """Read a file's first batch with this quote, or give None if it does not then divide into rows."""
    stored = StoredFile(file, source.model_copy(update={"quote": quote}))
    try:
        names = [name for name in stored.stored_columns if is_usable(name)]
        return next(stored.batches(names, number_marks={}, to_score=True)).drop(LINE)
    except RowsUnclear:
        return None


def _count_words(text: pl.Series) -> int:
    """Count the values that are not numbers."""
    is_word = numbers(text).is_misfit
    return 0 if is_word is None else int(is_word.sum())
