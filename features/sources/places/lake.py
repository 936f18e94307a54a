"""Delta and Iceberg tables, each copied at one snapshot into a Parquet file."""

from collections.abc import Iterator
from contextlib import contextmanager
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
from .window import Window, empty_window

Bound = tuple[str, Any]  # a column, and its least value that is needed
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
    with _explained(folder):
        if folder.format == DELTA:
            from .delta import DeltaSnapshot

            return DeltaSnapshot(folder)
        from .iceberg import IcebergSnapshot

        return IcebergSnapshot(folder)


def unload_table(table: LakeTable, state: Path, window: Window | None, reads: Reads) -> Listing:
    """Copy a table's rows, or those that a window needs. A snapshot that was copied before is not read again."""
    location = table.folder.location
    with progress.step(f"Reading {location}") as step:
        with _explained(table.folder):
            since, bound = _bound_of(table, window) if window else (None, None)
        series = (location, window.length if window and bound else None)
        name = location.rpartition("/")[2]
        copy = unloaded(state, series, (table.identity, bound), name, partial(_write, table, bound))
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
    column = window.stored_column(table.schema.names)
    if not column:
        return None, None
    stored_type = table.schema.field(column).type
    kind = _python_type(stored_type)
    if not kind or window.as_stored(datetime.now(UTC), kind) is None:
        return None, None
    newest = [] if window.start else window.times_of(table.largest_values(column))
    since = window.first_needed(lambda limit: max((time for time in newest if time < limit), default=None))
    if not since:
        return None, None
    least = window.lower_bound(since, kind)
    return since, (column, least.replace(tzinfo=UTC) if getattr(stored_type, "tz", None) else least)


def _python_type(stored: pa.DataType) -> type | None:
    """Give the type of a bound. Text has none, since a bound would hide values that must be refused as no times."""
    if pa.types.is_timestamp(stored):
        return datetime
    if pa.types.is_date(stored):
        return date
    return int if pa.types.is_integer(stored) else None


def _write(table: LakeTable, bound: Bound | None, file: Path) -> None:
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
    with _explained(table.folder):
        for batch in table.batches(bound):
            yield batch.select(table.schema.names).cast(table.schema)


@contextmanager
def _explained(folder: TableFolder) -> Iterator[None]:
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
