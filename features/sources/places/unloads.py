"""Parquet copies of tables and query results, in the project's state. Later code reads them as any other file."""

import fcntl
import hashlib
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from ....infra.storage import staged

UNUSED_S = 2 * 86_400  # after which the copy of a source that nothing reads any more is removed
_IN_USE = ".in-use"


@contextmanager
def unloaded(state: Path, series: object, edition: object, name: str, write: Callable[[Path], None]) -> Iterator[Path]:
    """Give the file of one edition of some rows, which `write` makes unless it exists.

    It replaces the other editions of its series, except those that any process is still using.
    """
    unloads = state / "unloads"
    folder = unloads / _digest(series) / _digest(edition)
    unloads.mkdir(parents=True, exist_ok=True)
    with FileLock(unloads / ".lock"):
        (unloads / ".gitignore").write_text("*\n")
        folder.mkdir(parents=True, exist_ok=True)
        in_use = (folder / _IN_USE).open("w")
        fcntl.flock(in_use, fcntl.LOCK_SH)
        _remove_replaced(unloads, folder.parent.name)
    with in_use:
        file = folder / f"{name}.parquet"
        with FileLock(folder / ".writing"):
            if not file.exists():
                with staged(file) as draft:
                    write(draft)
        yield file


def is_unload(file: Path) -> bool:
    return file.with_name(_IN_USE).exists()


def _digest(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]


def _remove_replaced(unloads: Path, series: str) -> None:
    for marker in list(unloads.glob(f"*/*/{_IN_USE}")):
        own_series = marker.parent.parent
        if own_series.name != series and time.time() - marker.stat().st_mtime < UNUSED_S:
            continue
        with marker.open() as stream:
            try:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            shutil.rmtree(marker.parent)
        if not any(own_series.iterdir()):
            own_series.rmdir()
