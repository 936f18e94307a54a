"""Finds a source's files, and tells their format and content apart."""

import glob
import hashlib
from collections.abc import Iterable
from pathlib import Path

from ...infra.errors import DataRefused
from ..settings import Source

_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".tsv": "csv", ".xc": "xc"}


def list_files(source: Source, root: Path) -> list[Path]:
    """In name order. Inside a folder, names that start with a dot or an underscore are not data."""
    if "://" in source.path:
        raise DataRefused(f"{source.path}: a source must be a local file, folder or glob.")
    path = root / Path(source.path).expanduser()
    if path.is_dir():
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
    return source.format or _FORMATS.get(ending(file), "csv")


def source_like(file: Path, source: Source) -> Source:
    """A file to score is read as the model's source is, unless its name says that it is of another kind."""
    if ending(file) in _FORMATS and ending(file) != ending(Path(source.path)) and ending(Path(source.path)):
        return Source(path=str(file), columns=source.columns)
    if _FORMATS.get(ending(file), source.format) != source.format:
        return source.model_copy(update={"path": str(file), "format": None})
    return source.model_copy(update={"path": str(file)})


def fingerprint(files: Iterable[Path], text: bytes = b"") -> str:
    """Of the bytes themselves: a file may be rewritten with the same size and time."""
    total = hashlib.sha256(text)
    for file in files:
        with file.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()
