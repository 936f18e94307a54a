"""JSON Lines, gzipped or not. Values become text or lists, as in any other format, so no type is ever inferred."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from ...infra.errors import DataRefused
from ..keys import key_of
from .columns import LIST_SEPARATOR, WEIGHTED_LIST
from .delimited import BLOCK_BYTES
from .formats import open_text

_decoder = msgspec.json.Decoder(dict[str, Any])


def column_names(file: Path) -> list[str]:
    """The keys of the rows in the file's first block."""
    names = list(dict.fromkeys(name for row in next(_blocks(file), []) for name in row))
    if not names:
        raise DataRefused(f"{file}: the file is empty.")
    return names


def read(file: Path, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
    for rows in _blocks(file):
        yield pl.DataFrame([column_of(name, [row.get(name) for row in rows]) for name in wanted])


def line_of(file: Path, row: int) -> int:
    with open_text(file) as text:
        filled = (number for number, line in enumerate(text, 1) if line.strip())
        return next(number for index, number in enumerate(filled) if index == row)


def _blocks(file: Path) -> Iterator[list[dict[str, Any]]]:
    done = 0
    with open_text(file) as text:
        while block := text.readlines(BLOCK_BYTES // 4):
            rows = []
            for number, line in enumerate(block, done + 1):
                try:
                    if "\ufffd" in line:
                        raise ValueError("the text is not UTF-8")
                    rows += [_decoder.decode(line)] if line.strip() else []
                except (msgspec.DecodeError, ValueError, RecursionError) as error:
                    raise DataRefused(f"{file}, line {number}: not one JSON object ({error}).") from None
            yield rows
            done += len(block)


def column_of(name: str, values: list[Any]) -> pl.Series:
    """Give JSON values as text or, if any is nested, as weighted lists."""
    if not any(isinstance(value, list | dict) for value in values):
        return pl.Series(name, [value if isinstance(value, str) else key_of(value) for value in values], pl.String)
    return pl.Series(name, [None if value is None else _items(value) for value in values], WEIGHTED_LIST)


def _items(value: Any) -> list[dict[str, Any]]:
    """An item that is not a key with a number gets no weight, which is reported as a fault in its row."""
    if isinstance(value, dict):
        return [{"key": key, "weight": w if isinstance(w, int | float) else None} for key, w in value.items()]
    keys = value if isinstance(value, list) else str(value).split(LIST_SEPARATOR)
    return [
        {"key": str(k), "weight": None} if isinstance(k, list | dict) else {"key": key_of(k), "weight": 1.0}
        for k in keys
    ]
