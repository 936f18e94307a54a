"""Reads an Iceberg table through pyiceberg, from its folder and without a catalog."""

import gzip
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.conversions import from_bytes
from pyiceberg.expressions import AlwaysTrue, GreaterThanOrEqual, IsNull, Or, Reference
from pyiceberg.expressions.literals import literal
from pyiceberg.io import InputFile, InputStream
from pyiceberg.io.pyarrow import ArrowScan, PyArrowFileIO, schema_to_pyarrow
from pyiceberg.table import StaticTable
from pyiceberg.table.metadata import TableMetadataUtil

from ....infra.errors import DataRefused
from ....infra.storage import s3_client, s3_failures
from .s3 import naming_archived
from .table_formats import ICEBERG_METADATA, TableFolder
from .window import Bound

_GZIP_MAGIC = b"\x1f\x8b"


class IcebergSnapshot:
    """A `LakeTable` in the Iceberg format."""

    def __init__(self, folder: TableFolder) -> None:
        self.folder = folder
        location = _current_metadata(folder)
        self._io = _BotoFileIO()
        with self._io.new_input(location).open() as stream:
            content = stream.read()
        text = gzip.decompress(content) if content.startswith(_GZIP_MAGIC) else content
        metadata = TableMetadataUtil.parse_raw(text.decode())
        self._table = StaticTable(
            identifier=(folder.location,),
            metadata=metadata,
            metadata_location=location,
            io=self._io,
            catalog=NoopCatalog("folder"),
        )
        self.snapshot = f"Iceberg snapshot {metadata.current_snapshot_id or 'none'}"
        self.identity = repr((metadata.table_uuid, self.snapshot, metadata.current_schema_id))
        self.schema = schema_to_pyarrow(self._table.schema(), include_field_ids=False)

    def largest_values(self, column: str) -> list[Any]:
        field = self._table.schema().find_field(column)
        bounds = [(task.file.upper_bounds or {}).get(field.field_id) for task in self._table.scan().plan_files()]
        stored_type = self.schema.field(column).type
        # A column that was widened to 64 bits has bounds of 32 in its older files.
        usable = [bound for bound in bounds if bound and len(bound) == stored_type.byte_width]
        numbers = [from_bytes(field.field_type, bound) for bound in usable]
        return pa.array(numbers, stored_type).to_pylist()

    def batches(self, bound: Bound | None) -> Iterator[pa.RecordBatch]:
        row_filter = AlwaysTrue()
        if bound:
            column = Reference(bound.column)
            row_filter = Or(GreaterThanOrEqual(term=column, value=literal(bound.least)), IsNull(term=column))
        # The bound only chooses files. One file is read at a time, where pyiceberg would hold them all in memory.
        reader = ArrowScan(self._table.metadata, self._io, self._table.schema(), AlwaysTrue())
        for task in self._table.scan(row_filter=row_filter).plan_files():
            yield from reader.to_record_batches([task])


def _current_metadata(folder: TableFolder) -> str:
    """Choose the metadata file with the highest number, if that is beyond doubt. Only a catalog knows for sure."""
    by_number: dict[int, list[str]] = {}
    for file in folder.metadata_files:
        if match := re.search(rf"/{ICEBERG_METADATA}$", file):
            by_number.setdefault(int(match[1] or match[2]), []).append(file)
    if not by_number:
        raise DataRefused(f"{folder.location}: the Iceberg table has no metadata file. Query it with `sql`.")
    # Two first files are of two tables that have used this folder, and two last ones of commits that raced.
    for rivals in (by_number.get(0, []), by_number[max(by_number)]):
        if len(rivals) > 1:
            raise DataRefused(
                f"{folder.location}: {Path(rivals[0]).name} and {Path(rivals[1]).name} have the same number, so "
                "the Iceberg table's current state is unclear. As the source's `path`, name the metadata file "
                "that its catalog has as `metadata_location`."
            )
    return by_number[max(by_number)][0]


class _BotoFileIO(PyArrowFileIO):
    """Reads S3 through boto3, so that pyiceberg looks for no credentials or region of its own."""

    def __init__(self) -> None:
        super().__init__()
        self._client: Any = None

    def new_input(self, location: str) -> Any:
        if re.match("s3[an]?://", location):
            if not self._client:
                with s3_client(location) as client:
                    self._client = client
            return _S3Object(location, self._client)
        if "://" in location and not location.startswith("file:"):
            raise DataRefused(f"{location}: an Iceberg table's files must be local or in S3. Query it with `sql`.")
        return super().new_input(location)


class _S3Object(InputFile):
    """One object in S3, as pyiceberg reads a file."""

    def __init__(self, location: str, client: Any) -> None:
        super().__init__(location)
        self._client = client
        _, _, bucket, key = location.split("/", 3)
        self._address = {"Bucket": bucket, "Key": key}

    def __len__(self) -> int:
        with s3_failures(self.location):
            return self._client.head_object(**self._address)["ContentLength"]

    def exists(self) -> bool:
        return len(self) >= 0  # an absent object raises an error that names it

    def open(self, seekable: bool = True) -> InputStream:
        # In Arrow's own memory, since its threads may let go of a buffer while Python is shutting down.
        content = pa.BufferOutputStream()
        with s3_failures(self.location), naming_archived(self.location):
            shutil.copyfileobj(self._client.get_object(**self._address)["Body"], content)
        return pa.BufferReader(content.getvalue())
