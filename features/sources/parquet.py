"""Parquet files, in batches.

Arrow reads them, because Polars panics on a file that has one column of certain types, and clips INT96 times.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from ...infra.errors import DataRefused
from ..values.arrow import from_arrow, unreadable

BATCH_ROWS = 200_000
_BUFFER_BYTES = 1 << 20  # for each column, so that a large row group need not be in memory at once


def column_names(path: Path) -> list[str]:
    with _opened(path) as file:
        return [*file.schema_arrow.names, *_range_indexes(file)]


def read(path: Path, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
    with _opened(path) as file:
        names, indexes = file.schema_arrow.names, _range_indexes(file)
        for name in wanted:
            if names.count(name) > 1:
                raise DataRefused(f'{path} has the column "{name}" more than once. Rename all but one.')
        intervals = {column.path for column in file.schema if column.converted_type == "INTERVAL"}
        done = 0
        for batch in file.iter_batches(BATCH_ROWS, columns=[name for name in wanted if name in names] or names[:1]):
            columns = []
            for name in wanted:
                if name in indexes:
                    part = indexes[name][done : done + len(batch)]
                    columns.append(pl.int_range(part.start, part.stop, part.step, eager=True).alias(name))
                elif name in intervals:  # which Arrow gives as their twelve bytes
                    columns.append(unreadable(name, "interval", batch[name]))
                else:
                    columns.append(from_arrow(batch.field(name), batch[name]))
            done += len(batch)
            yield pl.DataFrame(columns)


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
