"""Sources in S3. Objects are copied into the project's state once, and again only when they change."""

import glob
import re
from pathlib import Path, PurePosixPath

from ...infra.errors import DataRefused
from ...infra.storage import s3_client, s3_objects, staged


def mirror(url: str, cache: Path) -> list[Path]:
    """Local copies of an object, of all under a prefix, or of those that match a glob."""
    bucket, _, pattern = url.removeprefix("s3://").partition("/")
    prefix, files = re.split(r"[*?\[]", pattern)[0], []
    with s3_client(url) as client:
        for item in s3_objects(client, bucket, prefix):
            if _belongs(item["Key"], pattern):
                files.append(file := cache / bucket / item["Key"])
                tag = file.with_name(f".{file.name}.etag")
                if not (file.exists() and tag.exists() and tag.read_text() == item["ETag"]):
                    with staged(file) as draft:
                        client.download_file(bucket, item["Key"], str(draft))
                    tag.write_text(item["ETag"])
    return files


def _belongs(key: str, pattern: str) -> bool:
    if key.endswith("/"):
        return False
    if key.startswith("/") or ".." in key.split("/"):
        raise DataRefused(f'The S3 key "{key}" is not a plain path.')
    if glob.has_magic(pattern):
        expression = re.escape(pattern).replace(r"\*\*/", "(.*/)?").replace(r"\*", "[^/]*").replace(r"\?", "[^/]")
        return re.fullmatch(expression.replace(r"\[", "[").replace(r"\]", "]").replace(r"\-", "-"), key) is not None
    inside = PurePosixPath(key).is_relative_to(pattern)
    return inside and not any(part.startswith((".", "_")) for part in PurePosixPath(key).relative_to(pattern).parts)
