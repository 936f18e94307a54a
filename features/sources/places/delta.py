"""Reads a Delta table through deltalake, whose scan applies deletion vectors, column mapping and partition values."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable

from ....infra.storage import s3_client
from .table_formats import TableFolder
from .window import Bound

# With several partitions, batches come in an order that differs from one read to the next.
_IN_ORDER = {"datafusion.execution.target_partitions": "1"}


class DeltaSnapshot:
    """A `LakeTable` in the Delta format."""

    def __init__(self, folder: TableFolder) -> None:
        self.folder = folder
        location = folder.location
        options = _s3_options(location) if location.startswith("s3://") else None
        self._table = DeltaTable(location, storage_options=options)
        self._files = pa.table(self._table.get_add_actions(flatten=True))
        self.snapshot = f"Delta version {self._table.version()}"
        # A table that is restored from a backup and written again has its old id and its old version numbers.
        self.identity = repr((self._table.metadata().id, self.snapshot, sorted(self._files["path"].to_pylist())))
        self.schema = pa.schema(self._table.schema().to_arrow())

    def largest_values(self, column: str) -> list[Any]:
        for name in (f"partition.{column}", f"max.{column}"):
            if name in self._files.column_names:
                return self._files[name].to_pylist()
        return []

    def batches(self, bound: Bound | None) -> Iterator[pa.RecordBatch]:
        predicate = None
        if bound:
            quoted = '"' + bound.column.replace('"', '""') + '"'
            literal = bound.least if isinstance(bound.least, int) else f"'{bound.least.isoformat()}'"
            predicate = f"{quoted} >= {literal} OR {quoted} IS NULL"
        yield from pa.RecordBatchReader.from_stream(self._table.scan(predicate=predicate, session_config=_IN_ORDER))


def _s3_options(url: str) -> dict[str, str]:
    """Hand over all that boto3 has resolved, so that deltalake looks for no credentials or region of its own."""
    import boto3
    from botocore.exceptions import ClientError

    bucket = url.split("/")[2]
    session = boto3.Session()
    with s3_client(url, session) as client:
        region = client.meta.region_name
        with suppress(ClientError):  # deltalake does not follow S3's redirect to a bucket's own region
            region = client.head_bucket(Bucket=bucket).get("BucketRegion", region)
        credentials = session.get_credentials().get_frozen_credentials()
        endpoint = client.meta.endpoint_url
    options = {
        "AWS_ACCESS_KEY_ID": credentials.access_key,
        "AWS_SECRET_ACCESS_KEY": credentials.secret_key,
        "AWS_SESSION_TOKEN": credentials.token,
        "AWS_REGION": region,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    if endpoint not in ("https://s3.amazonaws.com", f"https://s3.{client.meta.region_name}.amazonaws.com"):
        options |= {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": str(endpoint.startswith("http:")).lower()}
    return {name: value for name, value in options.items() if value}
