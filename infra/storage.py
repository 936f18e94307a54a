"""Immutable folders of artifacts, kept in a local folder or under an S3 prefix."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import AdloomError
from .workspace import Workspace


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path to build a file or folder at, which becomes `target` only if the block finishes."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as scratch:
        draft = Path(scratch) / target.name
        yield draft
        # Artifact folders never change, so one that another process finished first is as good.
        if not target.is_dir():
            draft.replace(target)


def store_folder(workspace: Workspace, folder: Path, key: str) -> None:
    if not workspace.artifacts.startswith("s3://"):
        with staged(workspace.root / workspace.artifacts / key) as draft:
            shutil.copytree(folder, draft)
        return
    with _s3(workspace, key) as (client, bucket, prefix):
        for file in folder.iterdir():
            client.upload_file(str(file), bucket, prefix + file.name)


def fetch_folder(workspace: Workspace, key: str) -> Path:
    """A local path to a stored folder. From S3 it is downloaded once."""
    if not workspace.artifacts.startswith("s3://"):
        return workspace.root / workspace.artifacts / key
    cached = workspace.folder("downloads") / key
    if not cached.exists():
        with _s3(workspace, key) as (client, bucket, prefix), staged(cached) as draft:
            pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
            names = [item["Key"] for page in pages for item in page.get("Contents", [])]
            if not names:
                raise AdloomError(f"s3://{bucket}/{prefix} is empty. Check ADLOOM_ARTIFACTS.")
            draft.mkdir()
            for name in names:
                client.download_file(bucket, name, str(draft / Path(name).name))
    return cached


@contextmanager
def s3_client(url: str) -> Iterator[Any]:
    """A client whose failures name `url`."""
    import boto3
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield boto3.Session().client("s3")
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise AdloomError(f"{url}: {error}\nCheck the address, and the AWS_* variables.") from error


@contextmanager
def _s3(workspace: Workspace, key: str) -> Iterator[tuple[Any, str, str]]:
    bucket, _, base = workspace.artifacts.removeprefix("s3://").partition("/")
    prefix = f"{base.strip('/')}/{key}/".lstrip("/")
    with s3_client(f"s3://{bucket}/{prefix}") as client:
        yield client, bucket, prefix
