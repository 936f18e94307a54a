"""Copies a Delta or Iceberg table, at one snapshot, into a Parquet file.

deltalake and pyiceberg do the reading, in `delta.py` and `iceberg.py`. Polars' own scans of such tables are not used,
because they find S3's credentials and region in other ways than boto3, with which everything else here reaches S3.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from ....infra import progress
from ....infra.errors import AdloomError, DataRefused
from .errors import SourceUnavailable, SourceUnreachable
from .reads import Listing, Reads
from .s3 import naming_archived
from .table_formats import DELTA, TableFolder
from .unloads import unloaded
from .window import Bound, Window, empty_window

_ROW_GROUP_ROWS = 200_000
_NO_CONNECTION = ("error sending request", "connection refused", "timed out")


class LakeTable(Protocol):
    """A table that stays at the snapshot that it had when it was opened."""

    folder: TableFolder
    snapshot: str  # for people
    identity: str  # differs whenever the rows or the columns may
    schema: pa.Schema

    def largest_values(self, column: str) -> list[Any]:
        """Give a column's largest value in each data file, as far as the table's log has them."""
        ...

    def batches(self, bound: Bound | None) -> Iterator[pa.RecordBatch]:
        """Give the rows, less those whose value is below the bound."""
        ...


def open_table(folder: TableFolder) -> LakeTable:
    """Open a table at its current snapshot. Each format's package is optional, so it is imported only here."""
    with _explaining_errors(folder):
        if folder.format == DELTA:
            from .delta import DeltaSnapshot

            return DeltaSnapshot(folder)
        from .iceberg import IcebergSnapshot

        return IcebergSnapshot(folder)


def unload_table(table: LakeTable, *, state: Path, window: Window | None, reads: Reads) -> Listing:
    """Copy a table's rows, or those that a window needs. A snapshot that was copied before is not read again."""
    location = table.folder.location
    with progress.step(f"Reading {location}") as step:
        with _explaining_errors(table.folder):
            since, bound = _bound_of(table, window) if window else (None, None)
        copy = unloaded(
            state,
            origin=(location, window.length if window and bound else None),
            version=(table.identity, astuple(bound) if bound else None),
            name=location.rpartition("/")[2],
            write=partial(_write, table, bound),
        )
        file = reads.in_use.enter_context(copy)
        rows = pq.read_metadata(file).num_rows
        if not rows and since:
            raise empty_window(location, since)
        if not rows:
            raise DataRefused(f"{location} has no rows in {table.snapshot}. Write some, or name another source.")
        step.result = f"{rows:,} rows of {table.snapshot}"
    reads.snapshots[location] = table.snapshot
    return Listing([file], since)


def _bound_of(table: LakeTable, window: Window) -> tuple[datetime | None, Bound | None]:
    """Give the time from which all rows will come, and the bound for that. Both are None if all rows must."""
    column = window.stored_column(table.schema.names)
    if not column:
        return None, None
    stored_type = table.schema.field(column).type
    python_type = _python_type(stored_type)
    if not python_type or window.as_stored(datetime.now(UTC), python_type) is None:
        return None, None

    newest_of_files = [] if window.start else window.times_of(table.largest_values(column))

    def newest_before(limit: datetime) -> datetime | None:
        return max((time for time in newest_of_files if time < limit), default=None)

    since = window.first_needed(newest_before)
    if not since:
        return None, None
    least = window.lower_bound(since, python_type)
    if getattr(stored_type, "tz", None):
        least = least.replace(tzinfo=UTC)
    return since, Bound(column, least)


def _python_type(stored: pa.DataType) -> type | None:
    """Give the type of a bound. Text has none, since a bound would hide values that must be refused as no times."""
    if pa.types.is_timestamp(stored):
        return datetime
    if pa.types.is_date(stored):
        return date
    return int if pa.types.is_integer(stored) else None


def _write(table: LakeTable, bound: Bound | None, file: Path) -> None:
    """Gather a table's batches, which may be tiny, into row groups.

    `pyarrow.dataset.write_dataset` can do that, but writes a folder, and no file at all for a table without rows.
    """
    waiting: list[pa.RecordBatch] = []
    with pq.ParquetWriter(file, table.schema, compression="lz4") as writer:
        for batch in _batches(table, bound):
            waiting.append(batch)
            if sum(map(len, waiting)) >= _ROW_GROUP_ROWS:
                writer.write_table(pa.Table.from_batches(waiting))
                waiting.clear()
        writer.write_table(pa.Table.from_batches(waiting, table.schema))


def _batches(table: LakeTable, bound: Bound | None) -> Iterator[pa.RecordBatch]:
    """Give rows in the table's own types. Only failures to read are the table's, and a full disk is not."""
    with _explaining_errors(table.folder):
        for batch in table.batches(bound):
            yield batch.select(table.schema.names).cast(table.schema)


@contextmanager
def _explaining_errors(folder: TableFolder) -> Iterator[None]:
    """Explain the libraries' errors, which are of many classes, plain `Exception` among them."""
    try:
        with naming_archived(f"A file of {folder.location}"):
            yield
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        raise SourceUnavailable(
            f"{folder.location} holds a table in the {folder.format} format, which needs the package {package}. "
            f"Install it with `pip install 'adloom[{folder.format.lower()}]'`."
        ) from None
    except AdloomError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:400].rstrip(".") or type(error).__name__
        if any(phrase in cause.lower() for phrase in _NO_CONNECTION):
            raise SourceUnreachable(f"S3 does not answer for {folder.location}: {cause}") from error
        raise DataRefused(
            f"{folder.location} cannot be read as a table in the {folder.format} format: {cause}. "
            "Repair or compact the table, or query it with the source's `sql`."
        ) from error
