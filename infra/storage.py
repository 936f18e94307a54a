"""Files by key, in a local folder or under an S3 prefix, and the artifacts that a project keeps there.

S3 is reached through boto3, whose transfer manager moves the files. `pyarrow.fs` would give one class for both kinds of
storage, but does not fit:

- Unless a region is set, its S3 client may ask the EC2 metadata address for one, on any machine.
- It raises a plain `OSError` both for an outage, which a run retries, and for a refusal, which it does not.
- It writes a local file in place, so a reader could see half of one.
"""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol

from .errors import AdloomError, Unreachable
from .workspace import Workspace

DRAFT_PREFIX = ".partial-"


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Give a path to build a file or folder at, which becomes `target` only if the block finishes."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=DRAFT_PREFIX) as scratch:
        draft = Path(scratch) / target.name
        yield draft
        # Artifact folders never change, so one that another process finished first is as good.
        if not target.is_dir():
            draft.replace(target)


class Storage(Protocol):
    """Files by key. A key is a relative path, such as "bundles/ctr/4ac0ec67/manifest.json"."""

    def put(self, file: Path, key: str) -> None:
        """Store a file. Readers see the old file or the whole new one."""

    def get(self, key: str, file: Path) -> None:
        """Copy a stored file to a local path."""

    def list(self, folder: str) -> dict[str, datetime]:
        """Give each key below a folder, with when it was written."""
        ...

    def remove(self, keys: Iterable[str]) -> None:
        """Remove files. A key that is not there is no error."""


class FolderStorage:
    """Storage in a folder, which is local or shared between machines."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def put(self, file: Path, key: str) -> None:
        with staged(self.folder / key) as draft:
            shutil.copyfile(file, draft)

    def get(self, key: str, file: Path) -> None:
        shutil.copyfile(self.folder / key, file)

    def list(self, folder: str) -> dict[str, datetime]:
        return {
            file.relative_to(self.folder).as_posix(): datetime.fromtimestamp(file.stat().st_mtime, UTC)
            for file in (self.folder / folder).rglob("*")
            if file.is_file()
        }

    def remove(self, keys: Iterable[str]) -> None:
        deepest_first = sorted(keys, key=lambda key: key.count("/"), reverse=True)  # so that emptied folders go too
        for key in deepest_first:
            file = self.folder / key
            file.unlink(missing_ok=True)
            if file.parent != self.folder:
                with suppress(OSError):  # it holds other files
                    file.parent.rmdir()


class S3Storage:
    """Storage under an S3 prefix. boto3 moves a large file in parts, and abandons those of an upload that fails."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._bucket, _, path = url.removeprefix("s3://").partition("/")
        path = path.strip("/")
        self._prefix = f"{path}/" if path else ""

    def put(self, file: Path, key: str) -> None:
        with s3_client(self._url) as client:
            client.upload_file(str(file), self._bucket, self._prefix + key)

    def get(self, key: str, file: Path) -> None:
        with s3_client(f"s3://{self._bucket}/{self._prefix}{key}") as client:
            client.download_file(self._bucket, self._prefix + key, str(file))

    def list(self, folder: str) -> dict[str, datetime]:
        with s3_client(self._url) as client:
            objects = s3_objects(client, self._bucket, f"{self._prefix}{folder}/")
            return {item["Key"].removeprefix(self._prefix): item["LastModified"] for item in objects}

    def remove(self, keys: Iterable[str]) -> None:
        with s3_client(self._url) as client:
            for key in keys:
                client.delete_object(Bucket=self._bucket, Key=self._prefix + key)


def open_storage(address: str, root: Path) -> Storage:
    """Open an `s3://` address, or else a folder. A relative path counts from `root`."""
    if address.startswith("s3://"):
        return S3Storage(address)
    return FolderStorage(root / Path(address).expanduser())


def artifacts_of(workspace: Workspace) -> Storage:
    """Open the storage of a project's bundles, checkpoints and shards."""
    return open_storage(workspace.artifacts, workspace.root)


def store_folder(workspace: Workspace, folder: Path, key: str) -> None:
    """Store a folder's files below `key`. They arrive one by one, so tell nobody of the key until this returns."""
    storage = artifacts_of(workspace)
    for file in folder.iterdir():
        storage.put(file, f"{key}/{file.name}")


def remove_folder(workspace: Workspace, key: str, keep: Iterable[str] = ()) -> None:
    """Remove a stored folder but for the files named in `keep`, and any copy of it that was downloaded."""
    storage = artifacts_of(workspace)
    storage.remove(storage.list(key).keys() - {f"{key}/{name}" for name in keep})
    shutil.rmtree(workspace.state / "downloads" / key, ignore_errors=True)


def fetch_folder(workspace: Workspace, key: str, only: str | None = None) -> Path:
    """Give a local path to a stored folder. From S3 it is downloaded once, whole or `only` the file of that name."""
    storage = artifacts_of(workspace)
    if isinstance(storage, FolderStorage):
        return storage.folder / key
    cached = workspace.folder("downloads") / key
    if only and not cached.exists():
        cached = cached.with_name(f"{cached.name}-{only}")
    if cached.exists():
        cached.touch()  # retention goes by the last use
        return cached
    names = [f"{key}/{only}"] if only else storage.list(key)
    if not names:
        raise AdloomError(f"{workspace.artifacts} has nothing under {key}. Check ADLOOM_ARTIFACTS.")
    with staged(cached) as draft:
        draft.mkdir()
        for name in names:
            storage.get(name, draft / Path(name).name)
    return cached


def s3_objects(client: Any, bucket: str, prefix: str) -> Iterator[dict[str, Any]]:
    """List every object under a prefix, however many pages they take."""
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
        yield from page.get("Contents", [])


@contextmanager
def s3_client(url: str, session: Any = None) -> Iterator[Any]:
    """Give a client whose failures name `url`, from a boto3 session or else a new one."""
    import boto3
    from botocore.config import Config

    # The defaults wait a minute for a connection, and retry by an older rule.
    config = Config(connect_timeout=5, read_timeout=60, retries={"mode": "standard"})
    with s3_failures(url):
        yield (session or boto3.Session()).client("s3", config=config)


@contextmanager
def s3_failures(url: str) -> Iterator[None]:
    """Turn boto3's errors into ones that name `url`, and say whether they may pass."""
    from boto3.exceptions import Boto3Error
    from botocore import exceptions as aws

    try:
        yield
    except (Boto3Error, aws.BotoCoreError, aws.ClientError) as error:
        answer = error if isinstance(error, aws.ClientError) else error.__context__  # an upload wraps it
        if isinstance(answer, aws.ClientError):
            may_pass = answer.response["ResponseMetadata"]["HTTPStatusCode"] >= 500
        else:
            may_pass = isinstance(error, aws.ConnectionError | aws.HTTPClientError | Boto3Error)
        if may_pass:
            raise Unreachable(f"S3 does not answer for {url}: {error}") from error
        raise AdloomError(f"{url}: {error}\nCheck the address, and the AWS_* variables.") from error
