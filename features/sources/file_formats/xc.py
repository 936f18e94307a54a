"""Reads Extreme Classification text: a line `rows features labels`, then `l1,l2 index:value ...` per row.

It reads as a table with the columns `labels`, `features` (a weighted list), and `f0`, `f1`, ...,
which are the same features as numbers, for dense files. scikit-learn's svmlight reader takes neither the first line nor
a file in batches, and names no line in its errors.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from ....infra.errors import DataRefused
from .delimited import BLOCK_BYTES
from .detection import open_text

MAX_DENSE_FEATURES = 1000
HEADER = re.compile(r"([0-9]+) +([0-9]+) +([0-9]+)")
_ROW = r"^(?:[0-9]+(?:,[0-9]+)*)?(?:(?:^|\s+)[0-9]+:[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)*\s*$"


@dataclass(frozen=True)
class Sizes:
    """What a file's first line announces."""

    rows: int
    features: int


def read_sizes(file: Path) -> Sizes:
    with open_text(file) as text:
        header = HEADER.fullmatch(text.readline(200).strip())
    if not header:
        raise DataRefused(f"{file}, line 1: XC text starts with three numbers: rows, features and labels.")
    return Sizes(rows=int(header[1]), features=int(header[2]))


def column_names(file: Path) -> list[str]:
    names = ["labels", "features"]
    features = read_sizes(file).features
    if features <= MAX_DENSE_FEATURES:
        names += [f"f{index}" for index in range(features)]
    return names


def read(file: Path, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Give the wanted columns in batches, and refuse a file that has another number of rows than it announces."""
    sizes = read_sizes(file)
    dense_names = [name for name in wanted if name not in ("labels", "features")]
    rows_read = 0
    with open_text(file) as text:
        text.readline()
        while lines := text.readlines(BLOCK_BYTES):
            # An empty line is a row with no label and no feature, but only within the announced count.
            while len(lines) > sizes.rows - rows_read and not lines[-1].strip():
                lines.pop()
            first_line = line_of(rows_read)
            frame = _parse(pl.Series(lines, dtype=pl.String), file=file, first_line=first_line)
            if dense_names:
                dense = _dense_features(frame["features"], width=sizes.features, file=file, first_line=first_line)
                frame = frame.with_columns(pl.Series(name, dense[int(name.removeprefix("f"))]) for name in dense_names)
            yield frame.select(wanted)
            rows_read += len(lines)
    if rows_read != sizes.rows:
        raise DataRefused(f"{file}: line 1 announces {sizes.rows:,} rows, and the file has {rows_read:,}.")


def line_of(row: int) -> int:
    """Give the line that holds a row. Rows count from 0, and start below the line of sizes."""
    return row + 2


def _parse(lines: pl.Series, *, file: Path, first_line: int) -> pl.DataFrame:
    """Give the `labels` and the `features` of each line."""
    malformed = lines.str.contains(_ROW).not_().arg_true()
    if len(malformed):
        raise DataRefused(
            f"{file}, line {first_line + malformed[0]}: expected `label,label index:value ...`, "
            f'found "{lines[malformed[0]].strip()[:60]}".'
        )
    pair = pl.element().str.split_exact(":", 1).struct
    entry = pl.struct(key=pair[0], weight=pair[1].cast(pl.Float64))
    return lines.to_frame("line").select(
        labels=pl.col("line").str.extract(r"^([0-9,]+)(?:\s|$)").str.split(","),
        features=pl.col("line").str.extract_all(r"[0-9]+:\S+").list.eval(entry),
    )


def _dense_features(features: pl.Series, *, width: int, file: Path, first_line: int) -> np.ndarray:
    """Spread weighted lists into an array of shape (width, rows), with 0 for each feature that a row lacks."""
    entries = features.to_frame().with_row_index("row").explode("features").drop_nulls().unnest("features")
    feature_index = entries["key"].cast(pl.Int64, strict=False).fill_null(width)  # null if beyond 64 bits
    out_of_range = (feature_index >= width).arg_true()
    if len(out_of_range):
        row, key, _ = entries.row(out_of_range[0])
        raise DataRefused(f"{file}, line {first_line + row}: feature {key}, where line 1 announces {width}.")
    dense = np.zeros((width, len(features)))
    dense[feature_index.to_numpy(), entries["row"].to_numpy()] = entries["weight"].to_numpy()
    return dense
