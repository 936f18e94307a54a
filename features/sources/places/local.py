"""Finds the data in a local file, folder or glob."""

import glob
import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from ....infra.errors import DataRefused
from .names import is_data, is_data_name
from .table_formats import LOG_FOLDERS, TableFolder, folders_above, table_at


def find_local(name: str, root: Path) -> list[Path] | TableFolder:
    """Give the files in name order, or the table that the name stands for."""
    pattern = str(Path(name).expanduser())
    path = root / pattern
    if path.is_file():
        files = [path]
    elif path.is_dir():
        files = _with_content(_files_under(path))
    else:
        matches = glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207
        files = _with_content(root / match for match in matches if is_data(match, pattern))
    location = str(path.resolve())
    real_files = _real_paths(files)
    log_paths = _log_paths_in({location, *folders_above(real_files)})
    if table := table_at(name, location=location, files=real_files, nearby_paths=log_paths):
        return table
    if not files:
        raise DataRefused(f"{name}: no such file, or no file in it that has data (looked in {root}).")
    return files


def _files_under(top: Path) -> Iterator[Path]:
    for folder, subfolders, names in top.walk():
        subfolders[:] = filter(is_data_name, subfolders)
        yield from (folder / name for name in names if is_data_name(name))


def _with_content(paths: Iterable[Path]) -> list[Path]:
    """Leave out the parts of zero bytes that Spark and Hive write for a task without rows."""
    return sorted({path for path in paths if path.is_file() and path.stat().st_size})


def _real_paths(files: Iterable[Path]) -> list[str]:
    """Follow links. Each folder is resolved once, since a source may have thousands of files."""

    @cache
    def real(path: str) -> str:
        folder, _, name = path.rpartition("/")
        if not folder or name == ".." or os.path.islink(path):  # noqa: PTH114
            return os.path.realpath(path)
        return f"{real(folder)}/{name}"

    return [real(str(file)) for file in files]


def _log_paths_in(folders: Iterable[str]) -> Iterator[str]:
    """List what these folders have where a table would keep its log. An empty log folder counts too."""
    for log in (f"{folder}/{name}/" for folder in folders for name in LOG_FOLDERS):
        if os.access(log, os.R_OK):
            yield log
            yield from (log + name for name in os.listdir(log))  # noqa: PTH208
