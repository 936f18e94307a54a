"""Unloads are Parquet copies of tables and query results, in the project's state. They are read as any other file.

Each is at `unloads/ORIGIN/VERSION/NAME.parquet`. A process that uses one holds a shared lock on the marker beside it,
so that no other removes it. That lock is `flock` itself, because a `FileLock` is never shared.
"""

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
def unloaded(
    state: Path, *, origin: object, version: object, name: str, write: Callable[[Path], None]
) -> Iterator[Path]:
    """Give the file of one `version` of the rows from an `origin`. `write` makes it unless it exists.

    It replaces the other versions from that origin, except those that any process is still using.
    """
    unloads = state / "unloads"
    folder = unloads / _digest(origin) / _digest(version)
    unloads.mkdir(parents=True, exist_ok=True)
    with FileLock(unloads / ".lock"):
        (unloads / ".gitignore").write_text("*\n")
        folder.mkdir(parents=True, exist_ok=True)
        in_use = (folder / _IN_USE).open("w")
        fcntl.flock(in_use, fcntl.LOCK_SH)
        _remove_replaced(unloads, origin_digest=folder.parent.name)
    with in_use:
        file = folder / f"{name}.parquet"
        with FileLock(folder / ".writing"):
            if not file.exists():
                with staged(file) as draft:
                    write(draft)
        yield file


def is_unload(file: Path) -> bool:
    """Say whether a file is such a copy, and not one of the user's own."""
    return file.with_name(_IN_USE).exists()


def _digest(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]


def _remove_replaced(unloads: Path, origin_digest: str) -> None:
    """Remove the unloads from this origin, and the long unused ones from any other, unless they are in use."""
    for marker in list(unloads.glob(f"*/*/{_IN_USE}")):
        origin_folder = marker.parent.parent
        if origin_folder.name != origin_digest and time.time() - marker.stat().st_mtime < UNUSED_S:
            continue
        with marker.open() as stream:
            try:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            shutil.rmtree(marker.parent)
        if not any(origin_folder.iterdir()):
            origin_folder.rmdir()
