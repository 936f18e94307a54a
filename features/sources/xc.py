"""Extreme Classification text: a line `rows features labels`, then `l1,l2 index:value ...` per row.

It reads as a table with the columns `labels`, `features` (a weighted list), and `f0`, `f1`, ...,
which are the same features as numbers, for dense files.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from ...infra.errors import DataRefused
from .delimited import BLOCK_BYTES
from .formats import open_text

MAX_DENSE_FEATURES = 1000
HEADER = re.compile(r"([0-9]+) +([0-9]+) +([0-9]+)")
_ROW = r"^(?:[0-9]+(?:,[0-9]+)*)?(?:(?:^|\s+)[0-9]+:[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)*\s*$"


def sizes(file: Path) -> tuple[int, int]:
    """The rows and features that the first line announces."""
    with open_text(file) as text:
        header = HEADER.fullmatch(text.readline(200).strip())
    if not header:
        raise DataRefused(f"{file}, line 1: XC text starts with three numbers: rows, features and labels.")
    return int(header[1]), int(header[2])


def column_names(file: Path) -> list[str]:
    _, features = sizes(file)
    return ["labels", "features", *(f"f{i}" for i in range(features if features <= MAX_DENSE_FEATURES else 0))]


def read(file: Path, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
    announced, features = sizes(file)
    seen = 0
    with open_text(file) as text:
        text.readline()
        while block := text.readlines(BLOCK_BYTES):
            # An empty line is a row with no label and no feature, but only within the announced count.
            while len(block) > announced - seen and not block[-1].strip():
                block.pop()
            yield _parse(pl.Series(block, dtype=pl.String), features, wanted, file, first_line=seen + 2)
            seen += len(block)
    if seen != announced:
        raise DataRefused(f"{file}: line 1 announces {announced:,} rows, and the file has {seen:,}.")


def _parse(lines: pl.Series, width: int, wanted: Sequence[str], file: Path, first_line: int) -> pl.DataFrame:
    if len(malformed := lines.str.contains(_ROW).not_().arg_true()):
        raise DataRefused(
            f"{file}, line {first_line + malformed[0]}: expected `label,label index:value ...`, "
            f'found "{lines[malformed[0]].strip()[:60]}".'
        )
    pair = pl.element().str.split_exact(":", 1).struct
    entry = pl.struct(key=pair[0], weight=pair[1].cast(pl.Float64))
    frame = lines.to_frame("line").select(
        labels=pl.col("line").str.extract(r"^([0-9,]+)(?:\s|$)").str.split(","),
        features=pl.col("line").str.extract_all(r"[0-9]+:\S+").list.eval(entry),
    )
    if numeric := [name for name in wanted if name not in frame.columns]:
        entries = frame.select("features").with_row_index().explode("features").drop_nulls().unnest("features")
        index = entries["key"].cast(pl.Int64, strict=False).fill_null(width)
        if len(beyond := (index >= width).arg_true()):
            row, key, _ = entries.row(beyond[0])
            raise DataRefused(f"{file}, line {first_line + row}: feature {key}, where line 1 announces {width}.")
        dense = np.zeros((width, len(frame)))
        dense[index.to_numpy(), entries["index"].to_numpy()] = entries["weight"].to_numpy()
        frame = frame.with_columns(pl.Series(name, dense[int(name[1:])]) for name in numeric)
    return frame.select(wanted)
