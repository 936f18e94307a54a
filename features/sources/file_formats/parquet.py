"""Reads Parquet files in batches.

Polars is the quicker reader, but it clips INT96 times, and panics on a file that has one column of certain types.
Arrow reads those files.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from ....infra.errors import DataRefused
from ...values.arrow import from_arrow, is_plain, unreadable

BATCH_ROWS = 200_000
_BUFFER_BYTES = 1 << 20  # for each column, so that a large row group need not be in memory at once


def column_names(path: Path) -> list[str]:
    """List the stored columns, and a named pandas index."""
    with _opened(path) as file:
        return [*file.schema_arrow.names, *_range_indexes(file)]


def read(path: Path, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Give the wanted columns, in batches."""
    with _opened(path) as file:
        schema = file.schema_arrow
        for name in wanted:
            if schema.names.count(name) > 1:
                raise DataRefused(f'{path} has the column "{name}" more than once. Rename all but one.')
        indexes = {name: values for name, values in _range_indexes(file).items() if name in wanted}
        # If only an index is wanted, some stored column still has to say how long each batch is.
        stored = [name for name in wanted if name not in indexes] or schema.names[:1]
        frames = _read_with_polars(path, file, stored) if _suits_polars(file) else _read_with_arrow(file, stored)

        start = 0
        for frame in frames:
            end = start + len(frame)
            columns = frame.to_dict() | {name: pl.Series(values[start:end]) for name, values in indexes.items()}
            yield pl.DataFrame({name: columns[name] for name in wanted})
            start = end


def _suits_polars(file: pq.ParquetFile) -> bool:
    schema = file.schema_arrow
    has_int96 = any(column.physical_type == "INT96" for column in file.schema)
    has_repeated_names = len(set(schema.names)) < len(schema)
    return not has_int96 and not has_repeated_names and all(map(is_plain, schema))


def _read_with_polars(path: Path, file: pq.ParquetFile, names: list[str]) -> Iterator[pl.DataFrame]:
    scan = pl.scan_parquet(path, glob=False, hive_partitioning=False).select(names)
    for start in range(0, file.metadata.num_rows, BATCH_ROWS):
        yield scan.slice(start, BATCH_ROWS).collect()


def _read_with_arrow(file: pq.ParquetFile, names: list[str]) -> Iterator[pl.DataFrame]:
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
    described = (schema.pandas_metadata or {}).get("index_columns", ())
    indexes = [index for index in described if isinstance(index, dict)]  # a stored index has only its name here
    ranges = {index["name"]: range(index["start"], index["stop"], index["step"]) for index in indexes}
    return {
        name: values
        for name, values in ranges.items()
        if isinstance(name, str) and name not in schema.names and len(values) == file.metadata.num_rows
    }


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(
            path, pre_buffer=False, buffer_size=_BUFFER_BYTES, coerce_int96_timestamp_unit="us"
        ) as file:
            yield file
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise DataRefused(f"{path} cannot be read as parquet: {str(error).splitlines()[0]}") from error
