"""Turns a full disk or a panic, however a library reports it, into an `AdloomError` of one line."""

import os
import shutil
import sqlite3
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import AdloomError

NEARLY_FULL_BYTES = 8 << 20
# From the system, which Python, Polars, Arrow and safetensors all quote, and from SQLite.
_FULL_DISK_PHRASES = ("no space left on device", "disk quota exceeded", "database or disk is full")


class DiskFull(AdloomError):
    """A write failed for lack of space."""


@contextmanager
def explained(state: Path) -> Iterator[None]:
    """Raise the `explanation` of an error in this block, if it has one. `state` is the project's state folder."""
    try:
        yield
    except BaseException as error:
        if clearer := explanation(error, state):
            raise clearer from error
        raise


def explanation(error: BaseException, state: Path) -> AdloomError | None:
    """Explain a full disk or a panic. Give None for any other error, and for one that is explained already."""
    is_interrupt = not isinstance(error, Exception) and not _is_panic(error)
    if is_interrupt or isinstance(error, DiskFull):
        return None
    if place := _full_place(error, state):
        return DiskFull(f"The disk that holds {place} is full. Free some space, and try again. Nothing stored is lost.")
    if _is_panic(error):
        with suppress(OSError):
            traceback.print_exception(error)  # a command that has opened its project sends this to the log
        one_line = " ".join(str(error).split()).rstrip(".")
        return AdloomError(
            f"Polars or another native library crashed: {one_line}. "
            f"This is a fault, and its details are in {state / 'logs' / 'engines.log'}."
        )
    return None


def _is_panic(error: BaseException) -> bool:
    """Recognize a Rust panic by name, since each extension has its own class, derived from `BaseException` alone."""
    return type(error).__name__ == "PanicException"


def _full_place(error: BaseException, state: Path) -> str | None:
    """Say where a write failed for lack of space, or give None if that is not what happened."""
    causes = [cause for cause in _chain(error) if not isinstance(cause, AdloomError)]
    reported = [cause for cause in causes if any(phrase in str(cause).lower() for phrase in _FULL_DISK_PHRASES)]
    if not reported:
        # Some libraries say only that a write failed. An error that adloom has named is about something else.
        is_from_sqlite = any(isinstance(cause, sqlite3.Error) for cause in causes)
        is_unexplained = is_from_sqlite or not isinstance(error, AdloomError)
        return str(state) if is_unexplained and _is_nearly_full(state) else None
    for cause in reported:
        if isinstance(cause, OSError) and isinstance(cause.filename, str | Path):
            return str(cause.filename)
    temporary = Path(tempfile.tempdir or os.environ.get("TMPDIR") or "/tmp")  # gettempdir() needs room to try it
    nearly_full = [folder for folder in (state, temporary) if _is_nearly_full(folder)]
    # The file that filled the disk may be gone by now.
    return str(nearly_full[0]) if nearly_full else f"{state}, {temporary} or the output"


def _chain(error: BaseException) -> list[BaseException]:
    """List the error, and those that led to it."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def _is_nearly_full(folder: Path) -> bool:
    try:
        return shutil.disk_usage(folder).free < NEARLY_FULL_BYTES
    except OSError:  # it does not exist yet
        return False
