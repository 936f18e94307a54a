"""Finds the data in a local file, folder or glob."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from ....infra.errors import DataRefused
from .names import is_data
from .table_formats import TableFolder, folders_above, signs_in, table_at


def find_local(name: str, root: Path) -> list[Path] | TableFolder:
    """Give the files in name order, or the table that the name stands for."""
    pattern = str(Path(name).expanduser())
    path = root / pattern
    if path.is_file():
        files = [path]
    elif path.is_dir():
        files = _with_content(file for file in path.rglob("*") if is_data(file.relative_to(path).as_posix()))
    else:
        matches = glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207
        files = _with_content(root / match for match in matches if is_data(match, pattern))
    location = str(path.resolve())
    real_folders = {folder: folder.resolve() for folder in {file.parent for file in files}}
    real_files = [str(file.resolve() if file.is_symlink() else real_folders[file.parent] / file.name) for file in files]
    signs = signs_in({location, *folders_above(real_files)}, _names_in)
    if table := table_at(name, location, real_files, signs):
        return table
    if not files:
        raise DataRefused(f"{name}: no such file, or no file in it that has data (looked in {root}).")
    return files


def _with_content(paths: Iterable[Path]) -> list[Path]:
    """Leave out the parts of zero bytes that Spark and Hive write for a task without rows."""
    return sorted({path for path in paths if path.is_file() and path.stat().st_size})


def _names_in(folder: str) -> list[str]:
    """List a folder. An empty one has one empty name, since it can still be a table's sign."""
    try:
        return os.listdir(folder) or [""]  # noqa: PTH208
    except OSError:
        return []
