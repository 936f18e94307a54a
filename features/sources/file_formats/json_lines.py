"""Reads JSON Lines files as columns of text or of lists.

The readers of Polars and Arrow give each column one inferred type, so what a value became would depend on the rows
around it. Here each value is read by itself.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from ....infra.errors import DataRefused
from ...values.json_values import column_of
from .detection import NOT_UTF8, is_utf8, open_text

BLOCK_CHARACTERS = 4 << 20
SAMPLE_CHARACTERS = 256 << 10
_decoder = msgspec.json.Decoder(dict[str, Any])


def column_names(file: Path) -> list[str]:
    """List every key that any row has. Spark and others leave out a key where it is null."""
    names = dict.fromkeys(first_keys(file))
    for first_line, lines in _blocks(file):
        if not _has_no_other_keys(list(names), lines):
            names |= dict.fromkeys(name for row in _decode_rows(file, first_line, lines) for name in row)
    if not names:
        raise DataRefused(f"{file}: the file is empty.")
    return list(names)


def first_keys(file: Path) -> list[str]:
    """List the keys of the first rows, which is quick for a file of any size."""
    with open_text(file, errors="surrogateescape") as text:
        rows = _decode_rows(file, 1, text.readlines(SAMPLE_CHARACTERS))
    return list(dict.fromkeys(name for row in rows for name in row))


def read(file: Path, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Give the wanted keys as columns, in batches."""
    for first_line, lines in _blocks(file):
        rows = _decode_rows(file, first_line, lines)
        yield pl.DataFrame([column_of(name, [row.get(name) for row in rows]) for name in wanted])


def line_of(file: Path, row: int) -> int:
    """Give the line that holds a row. Rows count from 0."""
    with open_text(file) as text:
        filled_lines = (number for number, line in enumerate(text, start=1) if line.strip())
        return next(islice(filled_lines, row, None))


def _blocks(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Give the lines in blocks, each with the number of its first."""
    first_line = 1
    with open_text(file, errors="surrogateescape") as text:
        while lines := text.readlines(BLOCK_CHARACTERS):
            yield first_line, lines
            first_line += len(lines)


def _has_no_other_keys(names: list[str], lines: list[str]) -> bool:
    """Say whether the lines certainly have no other key. No value is decoded, which makes this quick."""
    key_by_field = {f"key{index}": name for index, name in enumerate(names)}  # a key need not be an identifier
    try:
        fields = [(field, msgspec.Raw, None) for field in key_by_field]
        row_type = msgspec.defstruct("Row", fields, rename=key_by_field, forbid_unknown_fields=True, gc=False)
        msgspec.json.Decoder(row_type).decode_lines("".join(lines))
    except msgspec.DecodeError, ValueError, RecursionError:
        return False
    return True


def _decode_rows(file: Path, first_line: int, lines: list[str]) -> list[dict[str, Any]]:
    """Decode each line that is not blank. Python's slower parser gets only the lines that msgspec refuses."""
    rows = []
    for number, line in enumerate(lines, first_line):
        try:
            rows.append(_decoder.decode(line))
        except msgspec.DecodeError, ValueError, RecursionError:
            if line.strip():
                rows.append(_decode_leniently(line, f"{file}, line {number}"))
    return rows


def _decode_leniently(line: str, place: str) -> dict[str, Any]:
    """Read a line with the `NaN` or `Infinity` that Python writes, although JSON has neither."""
    if not is_utf8(line):
        raise DataRefused(f"{place}: {NOT_UTF8}")
    advice = "Write each row as one object on a line of its own."
    try:
        row = json.loads(line, parse_constant=lambda word: None if word == "NaN" else float(word))
    except (ValueError, RecursionError) as error:
        raise DataRefused(f"{place}: not one JSON object ({getattr(error, 'msg', error)}). {advice}") from None
    if not isinstance(row, dict):
        raise DataRefused(f"{place}: not one JSON object. {advice}")
    if "\\u" in line and not is_utf8(json.dumps(row, ensure_ascii=False)):
        raise DataRefused(f"{place}: a \\u escape is only half of a character. Fix the value.")
    return row
