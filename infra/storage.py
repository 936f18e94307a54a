"""Files by key, in a local folder or under an S3 prefix, and the artifacts that a project keeps there."""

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
    """A path to build a file or folder at, which becomes `target` only if the block finishes."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=DRAFT_PREFIX) as scratch:
        draft = Path(scratch) / target.name
        yield draft
        # Artifact folders never change, so one that another process finished first is as good.
        if not target.is_dir():
            draft.replace(target)


class Storage(Protocol):
    def put(self, file: Path, key: str) -> None:
        """Readers see the old file or the whole new one."""

    def get(self, key: str, file: Path) -> None: ...

    def list(self, folder: str) -> dict[str, datetime]:
        """Each key below a folder, with when it was written."""
        ...

    def remove(self, keys: Iterable[str]) -> None: ...


class FolderStorage:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def put(self, file: Path, key: str) -> None:
        with staged(self.folder / key) as draft:
            shutil.copyfile(file, draft)

    def get(self, key: str, file: Path) -> None:
        shutil.copyfile(self.folder / key, file)

    def list(self, folder: str) -> dict[str, datetime]:
        files = (file for file in (self.folder / folder).rglob("*") if file.is_file())
        return {f.relative_to(self.folder).as_posix(): datetime.fromtimestamp(f.stat().st_mtime, UTC) for f in files}

    def remove(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self.folder / key).unlink(missing_ok=True)
            with suppress(OSError):  # it holds other files
                if "/" in key:
                    (self.folder / key).parent.rmdir()


class S3Storage:
    """boto3 sends and fetches a large file in parts, and abandons the parts of an upload that fails."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._bucket, _, base = url.removeprefix("s3://").partition("/")
        self._base = f"{base.strip('/')}/".lstrip("/")

    def put(self, file: Path, key: str) -> None:
        with s3_client(self._url) as client:
            client.upload_file(str(file), self._bucket, self._base + key)

    def get(self, key: str, file: Path) -> None:
        with s3_client(f"s3://{self._bucket}/{self._base}{key}") as client:
            client.download_file(self._bucket, self._base + key, str(file))

    def list(self, folder: str) -> dict[str, datetime]:
        with s3_client(self._url) as client:
            found = s3_objects(client, self._bucket, f"{self._base}{folder}/")
            return {item["Key"].removeprefix(self._base): item["LastModified"] for item in found}

    def remove(self, keys: Iterable[str]) -> None:
        with s3_client(self._url) as client:
            for key in keys:
                client.delete_object(Bucket=self._bucket, Key=self._base + key)


def open_storage(address: str, root: Path) -> Storage:
    return S3Storage(address) if address.startswith("s3://") else FolderStorage(root / Path(address).expanduser())


def artifacts_of(workspace: Workspace) -> Storage:
    return open_storage(workspace.artifacts, workspace.root)


def store_folder(workspace: Workspace, folder: Path, key: str) -> None:
    """Tell nobody of `key` until this returns."""
    storage = artifacts_of(workspace)
    for file in folder.iterdir():
        storage.put(file, f"{key}/{file.name}")


def remove_folder(workspace: Workspace, key: str, keep: Iterable[str] = ()) -> None:
    storage = artifacts_of(workspace)
    storage.remove(storage.list(key).keys() - {f"{key}/{name}" for name in keep})
    shutil.rmtree(workspace.state / "downloads" / key, ignore_errors=True)


def fetch_folder(workspace: Workspace, key: str, only: str | None = None) -> Path:
    """A local path to a stored folder, or to a folder with `only` that file of it. From S3 it is downloaded once."""
    storage = artifacts_of(workspace)
    if isinstance(storage, FolderStorage):
        return storage.folder / key
    whole = workspace.folder("downloads") / key
    cached = whole.with_name(f"{whole.name}-{only}") if only and not whole.exists() else whole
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
        status = answer.response["ResponseMetadata"]["HTTPStatusCode"] if isinstance(answer, aws.ClientError) else 0
        if status >= 500 or (not status and isinstance(error, aws.ConnectionError | aws.HTTPClientError | Boto3Error)):
            raise Unreachable(f"S3 does not answer for {url}: {error}") from error
        raise AdloomError(f"{url}: {error}\nCheck the address, and the AWS_* variables.") from error
