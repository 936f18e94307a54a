"""Keeps what a run has read from a database, a table or S3, so that all its steps see the same rows."""

from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Listing:
    """A source's rows, as local files."""

    files: list[Path]
    since: datetime | None = None  # the rows of earlier days may be absent
    read_at: float | None = None  # in Unix time. Local files have none, since they are read as they now are.

    def covers(self, start: datetime | None) -> bool:
        """Say whether the files have all rows from `start` on. A start that is not known yet asks for nothing."""
        if self.since is None or start is None:
            return True
        return self.since <= start


@dataclass
class Reads:
    """What has been read inside one `read_once` block. A place is a source's path or query, with its project."""

    listings: dict[Hashable, Listing] = field(default_factory=dict)  # by place and window
    opened: dict[Hashable, Any] = field(default_factory=dict)  # by place: a table at one snapshot, or S3's objects
    snapshots: dict[str, str] = field(default_factory=dict)  # by a table's folder or a query's name, for people
    times: dict[Hashable, float] = field(default_factory=dict)  # by place: when its state was fixed, in Unix time
    in_use: ExitStack = field(default_factory=ExitStack)  # keeps unloads from being removed


_current = ContextVar[Reads | None]("reads", default=None)
_latest_outside_blocks: dict[Hashable, Reads] = {}


@contextmanager
def read_once() -> Iterator[Reads]:
    """Read each source at most once inside this block or function. An inner block shares the reads of the outer."""
    if outer := _current.get():
        yield outer
        return
    reads = Reads()
    token = _current.set(reads)
    try:
        with reads.in_use:
            yield reads
    finally:
        _current.reset(token)


def reads_for(place: Hashable) -> Reads:
    """Give the reads of the current block. Outside one, a place's files stay until this process lists it again."""
    if reads := _current.get():
        return reads
    if earlier := _latest_outside_blocks.get(place):
        earlier.in_use.close()
    _latest_outside_blocks[place] = Reads()
    return _latest_outside_blocks[place]


def snapshots_read() -> dict[str, str]:
    """Say at which snapshot the current block has read each table, and when it has run each query."""
    reads = _current.get()
    return dict(reads.snapshots) if reads else {}
