"""Where the online store keeps its bytes: in SQLite, or in Redis.

A backend holds named collections, one for each view, and a collection maps text keys to packed rows.
"""

from .protocol import Backend
from .redis import RedisBackend
from .sqlite import SqliteBackend


def open_backend(address: str, deadline_s: float | None = None) -> Backend:
    """Open a Redis URL, or else the path of a SQLite file. Only calls to Redis can have a deadline."""
    return RedisBackend(address, deadline_s) if "://" in address else SqliteBackend(address)
