"""Guesses a file's format and separator."""

import csv
from collections import Counter
from itertools import islice, takewhile
from pathlib import Path

from ...features.settings import Source
from ...features.sources import xc
from ...features.sources.formats import format_of, open_text
from ...infra.errors import DataRefused, UsageError

SEPARATORS = ",\t;|"
SAMPLE_LINES = 200


def guess_source(path: str, file: Path, no_header: bool) -> Source:
    source = Source(path=path)
    if format_of(file, source) in ("parquet", "jsonl"):
        return source
    try:
        with open_text(file) as text:
            lines = list(islice(text, SAMPLE_LINES))
        if lines and xc.HEADER.fullmatch(lines[0].strip()):
            return Source(path=path, format="xc")
        rows = {mark: list(csv.reader(lines, delimiter=mark)) for mark in SEPARATORS}
    except (OSError, csv.Error) as error:
        raise DataRefused(f"{file} cannot be read as text: {error}") from error
    widths = {mark: Counter(len(row) for row in rows[mark] if row).most_common(1) for mark in SEPARATORS}
    if not widths[","]:
        raise DataRefused(f"{file}: the file is empty.")

    def fit(mark: str) -> tuple[bool, int, int]:
        """Several columns, then the most lines that agree, then the most columns."""
        width, count = widths[mark][0]
        return width > 1, count, width

    separator = max(SEPARATORS, key=fit)
    width, table = widths[separator][0][0], rows[separator]
    # A title, a comment or a `sep=` line is narrower than the table, or mostly empty.
    titles = takewhile(lambda row: len(row) < width or (not no_header and 2 * sum(map(bool, row)) <= width > 2), table)
    skipped = len(list(titles)) % len(table)
    if no_header:
        columns = tuple(f"c{i + 1}" for i in range(width))
        return Source(path=path, separator=separator, columns=columns, skip_lines=skipped)
    header = table[skipped]
    if sum(name.strip().lstrip("-").replace(".", "", 1).isdecimal() for name in header) * 4 > len(header) and (
        [name.strip() for name in header[:3]] != ["0", "1", "2"]
    ):
        raise UsageError(f"{file}: line 1 looks like data, not column names. Add --no-header to name them c1, c2, ...")
    return Source(path=path, separator=separator, skip_lines=skipped)
