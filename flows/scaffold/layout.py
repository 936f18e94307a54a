"""Guesses a file's format, separator, title lines and quoting."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

import polars as pl

from ...features.settings import Source, is_usable
from ...features.sources import xc
from ...features.sources.delimited import RowsUnclear
from ...features.sources.formats import READ_ERRORS, format_of, open_text
from ...features.sources.stored_file import LINE, StoredFile
from ...features.values.numbers import numbers
from ...infra.errors import DataRefused, UsageError

SEPARATORS = ",\t;|\x01"  # the last is Hive's
SAMPLE_CHARACTERS = 1 << 20
SAMPLE_LINES = 200


def likely_sources(path: str, file: Path, no_header: bool) -> Iterator[Source]:
    """Give ways to read a file, the likeliest first. The next is for when one does not divide the text into rows."""
    if format_of(file, Source(path=path)) in ("parquet", "jsonl"):
        yield Source(path=path)
        return
    try:
        with open_text(file) as text:
            lines = text.readlines(SAMPLE_CHARACTERS)
    except READ_ERRORS as error:
        raise DataRefused(f"{file} cannot be read as text: {error}") from error
    if not "".join(lines).strip():
        raise DataRefused(f"{file}: the file is empty.")
    if xc.HEADER.fullmatch(lines[0].strip()):
        yield Source(path=path, format="xc")
    else:
        yield from _quotings(file, _table(path, file, lines[:SAMPLE_LINES], no_header), lines)


def _table(path: str, file: Path, lines: list[str], no_header: bool) -> Source:
    """Find the separator, and the line on which the table starts."""
    readings = [(mark, rows) for mark in SEPARATORS for rows in _readings(lines, mark)]

    def fit(reading: tuple[str, list[list[str]]]) -> tuple[bool, int, int]:
        """Prefer several columns, then the most lines that agree, then the most columns."""
        width, count = _usual_width(reading[1])
        return width > 1, count, width

    separator, rows = max(readings, key=fit)
    width, _ = _usual_width(rows)

    def is_title(row: list[str]) -> bool:
        """A title, a comment or a `sep=` line is narrower than the table, or mostly empty."""
        is_mostly_empty = width > 2 and 2 * sum(map(bool, row)) <= width
        return len(row) < width or (is_mostly_empty and not no_header)

    skipped = len(list(takewhile(is_title, rows))) % len(rows)
    if no_header:
        columns = tuple(f"c{index + 1}" for index in range(width))
        return Source(path=path, separator=separator, columns=columns, skip_lines=skipped)
    if _looks_like_data([name.strip() for name in rows[skipped]]):
        raise UsageError(
            f"{file}: line {skipped + 1} looks like data, not column names. Add --no-header to name them c1, c2, ..."
        )
    return Source(path=path, separator=separator, skip_lines=skipped)


def _readings(lines: list[str], separator: str) -> Iterator[list[list[str]]]:
    """Split each line by itself, so that a stray quote spoils no other."""
    yield [next(csv.reader([line], delimiter=separator)) for line in lines]
    yield [next(csv.reader([line], delimiter=separator, escapechar="\\")) for line in lines]
    yield [next(csv.reader([line], delimiter=separator, quotechar="'")) for line in lines]
    yield list(csv.reader(lines, delimiter=separator))  # for values of several lines


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """Give the commonest number of fields, and how many rows have it."""
    widths = Counter(len(row) for row in rows if row)
    return max(widths.items(), key=lambda item: item[1], default=(0, 0))


def _looks_like_data(header: list[str]) -> bool:
    if header[:3] == ["0", "1", "2"]:  # as pandas names columns
        return False
    numeric = [name for name in header if name.lstrip("-").replace(".", "", 1).isdecimal()]
    return 4 * len(numeric) > len(header)


def _quotings(file: Path, standard: Source, lines: list[str]) -> Iterator[Source]:
    def spelled(**keys: str) -> Source:
        return standard.model_copy(update=keys)

    if _has_single_quotes(lines, standard.separator or ","):
        yield spelled(quote="'")
        yield spelled(quote="'", escape="\\")
    # A program that quotes would have quoted a value such as `tv 55"`.
    has_bare_quote = re.compile(r'(^|\t)[^"\t][^\t]*"')
    if standard.separator == "\t" and any(map(has_bare_quote.search, lines)) and _may_be_unquoted(file, standard):
        yield spelled(quote="none")
    yield standard
    yield spelled(escape="\\")
    yield spelled(quote="none" if _may_be_unquoted(file, standard) else '"')
    if any("\\" + (standard.separator or ",") in line for line in lines):  # as MySQL and Hive write one in a value
        yield spelled(quote="none", escape="\\")


def _has_single_quotes(lines: list[str], separator: str) -> bool:
    """Say whether most lines have a value in single quotes, and none has one in double quotes."""
    mark = re.escape(separator)
    if any(re.search(rf'(^|{mark})"', line) for line in lines):
        return False
    quoted = [line for line in lines if re.search(rf"(^|{mark})'[^']*'({mark}|\s*$)", line)]
    return 2 * len(quoted) > len(lines)


def _may_be_unquoted(file: Path, source: Source) -> bool:
    """Say whether the first rows make sense if a quote is an ordinary character."""
    unquoted = _first_rows(file, source, "none")
    if unquoted is None:
        return False
    if any(2 * text.str.contains(r'^".*"$').sum() > text.count() for text in unquoted):
        return False
    quoted = _first_rows(file, source, '"')
    if quoted is None or quoted.width != unquoted.width:
        return True
    # The lines of one long value would put words into the columns of numbers.
    more_rows = len(unquoted) - len(quoted)
    pairs = zip(quoted, unquoted, strict=True)
    return all(_words(before) or 2 * _words(after) <= more_rows for before, after in pairs)


def _first_rows(file: Path, source: Source, quote: str) -> pl.DataFrame | None:
    stored = StoredFile(file, source.model_copy(update={"quote": quote}))
    try:
        names = [name for name in stored.stored_columns if is_usable(name)]
        return next(stored.batches(names, number_marks={}, to_score=True)).drop(LINE)
    except RowsUnclear:
        return None


def _words(text: pl.Series) -> int:
    """Count the values that are not numbers."""
    _, is_word = numbers(text)
    return 0 if is_word is None else int(is_word.sum())
