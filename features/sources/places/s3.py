"""Sources in S3. Objects are copied into the project's state once, and again only when they change.

boto3 lists and downloads them. `pyarrow.fs` would not do: its listings have no ETag, by which a change is noticed, and
it finds credentials in its own way.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....infra.errors import DataRefused
from ....infra.storage import s3_client, s3_objects, staged
from .dated_partitions import fetch_window
from .names import is_data, matches_glob
from .reads import Listing
from .table_formats import LOG_FOLDERS, TableFolder, folders_above, table_at
from .window import Window


@dataclass(frozen=True)
class Objects:
    """The data that an s3:// address names."""

    url: str
    bucket: str
    folder: str  # the start of every key, up to a slash
    etags: dict[str, str]  # by key


def find_objects(url: str) -> Objects | TableFolder:
    """List an object, all under a prefix, or those that match a glob. Nothing is downloaded."""
    bucket, _, pattern = url.removeprefix("s3://").partition("/")
    prefix = re.split(r"[*?\[]", pattern)[0]  # up to the first wildcard
    bucket_url = f"s3://{bucket}/"
    with s3_client(url) as client:
        listed = {item["Key"]: item for item in s3_objects(client, bucket, prefix) if not item["Key"].endswith("/")}
        # If the address reaches into a table, that table's log is in a folder above it.
        nearby_keys = list(listed)
        for above in folders_above([bucket_url + prefix.rstrip("/")]):
            for log in LOG_FOLDERS:
                nearby_keys += _first_keys(client, bucket, folder=f"{above}/{log}/".removeprefix(bucket_url))

    keys = _data_keys(listed, pattern)
    table = table_at(
        url,
        location=url.rstrip("/"),
        files=[bucket_url + key for key in keys],
        nearby_paths=[bucket_url + key for key in nearby_keys],
    )
    if table:
        return table
    if not keys:
        raise DataRefused(f"{url}: no such object, or no object with data under it.")
    for key in keys:
        if key.startswith("/") or ".." in key.split("/"):  # its copy would lie outside the cache
            raise DataRefused(f'{url}: the S3 key "{key}" is not a plain path. Rename the object.')
    is_folder = all(key.startswith(f"{prefix}/") for key in keys)
    folder = f"{prefix}/" if is_folder else prefix[: prefix.rfind("/") + 1]
    return Objects(url=url, bucket=bucket, folder=folder, etags={key: listed[key]["ETag"] for key in keys})


def mirror(objects: Objects, *, cache: Path, window: Window | None = None) -> Listing:
    """Give local copies of the objects, or of those that a window needs."""
    with s3_client(objects.url) as client:

        def fetch(key: str) -> Path:
            file = cache / objects.bucket / key
            etag_file = file.with_name(f".{file.name}.etag")
            is_current = file.exists() and etag_file.exists() and etag_file.read_text() == objects.etags[key]
            if not is_current:
                with staged(file) as draft, naming_archived(f"s3://{objects.bucket}/{key}"):
                    client.download_file(objects.bucket, key, str(draft))
                etag_file.write_text(objects.etags[key])
            return file

        if window:
            return fetch_window(list(objects.etags), objects.folder, window, fetch)
        return Listing(sorted(map(fetch, objects.etags)))


@contextmanager
def naming_archived(url: str) -> Iterator[None]:
    """Refuse an archived object as such. Each library raises its own error for one, and all quote S3's code."""
    try:
        yield
    except Exception as error:
        if "InvalidObjectState" not in str(error):
            raise
        raise DataRefused(
            f"{url} is archived, in a storage class such as Glacier, and cannot be read. "
            "Restore it with `aws s3api restore-object`, or leave it out with a `window` or a narrower path."
        ) from None


def _data_keys(listed: dict[str, Any], pattern: str) -> list[str]:
    """Give the keys that hold data. As with local files, a name that exists is not taken for a glob."""
    folder = f"{pattern.rstrip('/')}/".lstrip("/")
    inside = [key for key in listed if key.startswith(folder)]
    if pattern in listed and (listed[pattern]["Size"] or not inside):  # an empty object may only mark a folder
        return [pattern]
    if inside:
        keys = [key for key in inside if is_data(key.removeprefix(folder))]
    else:
        keys = [key for key in listed if matches_glob(key, pattern) and is_data(key, pattern)]
    return [key for key in keys if listed[key]["Size"]]


def _first_keys(client: Any, bucket: str, folder: str) -> list[str]:
    """List the start of a folder, or nothing if the role may list only the source's own prefix."""
    from botocore.exceptions import ClientError

    try:
        page = client.list_objects_v2(Bucket=bucket, Prefix=folder, MaxKeys=100)
    except ClientError as error:
        if error.response["ResponseMetadata"]["HTTPStatusCode"] == 403:
            return []
        raise
    return [item["Key"] for item in page.get("Contents", [])]
