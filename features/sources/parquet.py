"""Parquet files, in batches."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

BATCH_ROWS = 200_000


def column_names(path: Path) -> list[str]:
    return _scan(path).collect_schema().names()


def read(path: Path, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
    scan = _scan(path).select(wanted)
    for start in range(0, scan.select(pl.len()).collect().item(), BATCH_ROWS):
        yield scan.slice(start, BATCH_ROWS).collect()


def _scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)
