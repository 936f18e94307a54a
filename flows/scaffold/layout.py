"""Guesses a file's format and separator."""

import csv
from itertools import islice
from pathlib import Path

from ...features.settings import Source
from ...features.sources import delimited, xc
from ...features.sources.files import format_of
from ...infra.errors import DataRefused, UsageError

SEPARATORS = ",\t;|"
SAMPLE_LINES = 200


def guess_source(path: str, file: Path, no_header: bool) -> Source:
    source = Source(path=path)
    if format_of(file, source) in ("parquet", "jsonl"):
        return source
    try:
        with delimited.open_text(file) as text:
            lines = list(islice(text, SAMPLE_LINES))
        if lines and xc.HEADER.fullmatch(lines[0].strip()):
            return Source(path=path, format="xc")
        widths = {mark: [len(row) for row in csv.reader(lines, delimiter=mark) if row] for mark in SEPARATORS}
    except (OSError, csv.Error) as error:
        raise DataRefused(f"{file} cannot be read as text: {error}") from error
    if not widths[","]:
        raise DataRefused(f"{file}: the file is empty.")

    def fit(mark: str) -> tuple[bool, int, int]:
        """Several columns, then the most lines that agree with the first, then the most columns."""
        return widths[mark][0] > 1, widths[mark].count(widths[mark][0]), widths[mark][0]

    separator = max(SEPARATORS, key=fit)
    if no_header:
        return Source(path=path, separator=separator, columns=tuple(f"c{i + 1}" for i in range(widths[separator][0])))
    header = next(row for row in csv.reader(lines, delimiter=separator) if row)
    if sum(name.strip().lstrip("-").replace(".", "", 1).isdecimal() for name in header) * 4 > len(header) and (
        [name.strip() for name in header[:3]] != ["0", "1", "2"]
    ):
        raise UsageError(f"{file}: line 1 looks like data, not column names. Add --no-header to name them c1, c2, ...")
    return Source(path=path, separator=separator)
