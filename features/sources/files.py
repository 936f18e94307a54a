"""Finds a source's files, and tells their format and content apart."""

import glob
import hashlib
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from ...infra.errors import DataRefused
from ...infra.workspace import state_folder
from ..settings import Source
from .remote import mirror

FORMATS = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".tsv": "csv", ".xc": "xc"}
FORMATS |= dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl")


def list_files(source: Source, root: Path) -> list[Path]:
    """In name order. Inside a folder, names that start with a dot or an underscore are not data."""
    path = root / Path(source.path).expanduser()
    if source.path.startswith("s3://"):
        found = mirror(source.path, state_folder(root) / "s3")
    elif "://" in source.path:
        raise DataRefused(f"{source.path}: a source is a file, a folder, a glob or an s3:// address.")
    elif path.is_dir():
        found = [
            file
            for file in path.rglob("*")
            if not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
        ]
    elif path.exists():
        found = [path]
    else:
        found = [root / name for name in glob.glob(source.path, root_dir=root, recursive=True)]  # noqa: PTH207
    if files := sorted(file for file in found if file.is_file()):
        return files
    raise DataRefused(f"{source.path}: no such file, or no file in it (looked in {root}).")


def ending(file: Path) -> str:
    """The file name's ending, less any .gz."""
    return Path(file.name.lower().removesuffix(".gz")).suffix


def format_of(file: Path, source: Source) -> str:
    return source.format or FORMATS.get(ending(file), "csv")


def partitions_of(file: Path) -> dict[str, str | None]:
    """The Hive partitions among the folders just above a file, as in `day=2026-01-02/part-0.parquet`."""
    folders = [part.partition("=") for part in takewhile(lambda part: "=" in part[1:], reversed(file.parent.parts))]
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, _, value in folders}


def fingerprint(files: Iterable[Path], text: bytes = b"") -> str:
    """Of the bytes themselves: a file may be rewritten with the same size and time."""
    total = hashlib.sha256(text)
    for file in files:
        with file.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()
