"""Parquet files, in batches.

Polars is the quicker reader, but it clips INT96 times, and panics on a file that has one column of certain types.
Arrow reads those files.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from ...infra.errors import DataRefused
from ..values.arrow import from_arrow, is_plain, unreadable

BATCH_ROWS = 200_000
_BUFFER_BYTES = 1 << 20  # for each column, so that a large row group need not be in memory at once


def column_names(path: Path) -> list[str]:
    with _opened(path) as file:
        return [*file.schema_arrow.names, *_range_indexes(file)]


def read(path: Path, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Give the wanted columns, in batches."""
    with _opened(path) as file:
        schema = file.schema_arrow
        if repeated := [name for name in wanted if schema.names.count(name) > 1]:
            raise DataRefused(f'{path} has the column "{repeated[0]}" more than once. Rename all but one.')
        indexes = {name: values for name, values in _range_indexes(file).items() if name in wanted}
        stored = [name for name in wanted if name not in indexes] or schema.names[:1]
        done = 0
        for frame in _by_polars(path, file, stored) if _suits_polars(file) else _by_arrow(file, stored):
            parts = {name: pl.Series(values[done : done + len(frame)]) for name, values in indexes.items()}
            done += len(frame)
            yield pl.DataFrame({name: parts[name] if name in parts else frame[name] for name in wanted})


def _suits_polars(file: pq.ParquetFile) -> bool:
    schema = file.schema_arrow
    has_int96 = any(column.physical_type == "INT96" for column in file.schema)
    return not has_int96 and len(set(schema.names)) == len(schema) and all(map(is_plain, schema))


def _by_polars(path: Path, file: pq.ParquetFile, names: list[str]) -> Iterator[pl.DataFrame]:
    scan = pl.scan_parquet(path, glob=False, hive_partitioning=False).select(names)
    for start in range(0, file.metadata.num_rows, BATCH_ROWS):
        yield scan.slice(start, BATCH_ROWS).collect()


def _by_arrow(file: pq.ParquetFile, names: list[str]) -> Iterator[pl.DataFrame]:
    intervals = {column.path for column in file.schema if column.converted_type == "INTERVAL"}  # given as bytes
    for batch in file.iter_batches(BATCH_ROWS, columns=names):
        yield pl.DataFrame(
            unreadable(name, "interval", batch[name])
            if name in intervals
            else from_arrow(batch.field(name), batch[name])
            for name in names
        )


def _range_indexes(file: pq.ParquetFile) -> dict[str, range]:
    """Find a named index of evenly spaced numbers, which pandas describes in the metadata and does not store."""
    schema = file.schema_arrow
    indexes = [index for index in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(index, dict)]
    ranges = {index["name"]: range(index["start"], index["stop"], index["step"]) for index in indexes}
    return {
        name: values
        for name, values in ranges.items()
        if isinstance(name, str) and name not in schema.names and len(values) == file.metadata.num_rows
    }


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        options = {"pre_buffer": False, "buffer_size": _BUFFER_BYTES, "coerce_int96_timestamp_unit": "us"}
        with pq.ParquetFile(path, **options) as file:
            yield file
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise DataRefused(f"{path} cannot be read as parquet: {str(error).splitlines()[0]}") from error
