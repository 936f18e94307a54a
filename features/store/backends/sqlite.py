"""The online store in a SQLite file, which needs no service."""

import math
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ....infra.errors import StoreUnreachable
from .protocol import MAX_KEYS, Chunk

# With a write-ahead log, readers do not wait for a writer. Mapping the first GiB spares lookups a copy.
_SETUP = """
    PRAGMA journal_mode = WAL;
    PRAGMA mmap_size = 1073741824;
    CREATE TABLE IF NOT EXISTS packed (view TEXT, key TEXT, row BLOB, PRIMARY KEY (view, key)) WITHOUT ROWID
"""


class SqliteBackend:
    """A `Backend` whose collections share one SQL table, in which the column `view` names them."""

    largest_amendment: float = math.inf

    def __init__(self, path: str) -> None:
        self._lock = threading.Lock()
        self._db = sqlite3.connect(path, timeout=60, check_same_thread=False)
        with self._connection() as db:
            db.executescript(_SETUP)

    def get(self, collection: str, keys: Sequence[str]) -> list[bytes | None]:
        rows: Chunk = {}
        with self._connection() as db:
            for start in range(0, len(keys), MAX_KEYS):
                batch = keys[start : start + MAX_KEYS]
                placeholders = ",".join("?" * len(batch))
                query = f"SELECT key, row FROM packed WHERE view = ? AND key IN ({placeholders})"
                rows.update(db.execute(query, (collection, *batch)))
        return [rows.get(key) for key in keys]

    def count(self, collection: str) -> int:
        with self._connection() as db:
            return db.execute("SELECT count(*) FROM packed WHERE view = ?", (collection,)).fetchone()[0]

    def amend(
        self, collection: str, chunks: Iterable[Chunk], removed: Sequence[str], only_if: tuple[str, bytes]
    ) -> bool:
        with self._transaction() as db:
            db.execute("BEGIN IMMEDIATE")  # so that no other writer comes between the test and the writes
            matches = db.execute("SELECT 1 FROM packed WHERE view = ? AND key = ? AND row = ?", (collection, *only_if))
            if not matches.fetchall():
                return False
            _insert(db, collection, chunks)
            db.executemany("DELETE FROM packed WHERE view = ? AND key = ?", ((collection, key) for key in removed))
        return True

    def replace(self, collection: str, chunks: Iterable[Chunk]) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM packed WHERE view = ?", (collection,))
            _insert(db, collection, chunks)

    def evicting_policy(self) -> str | None:
        return None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connection() as db, db:  # as a context manager, a connection commits or rolls back
            yield db

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                yield self._db
        except sqlite3.Error as error:
            raise StoreUnreachable(f"The online feature store (SQLite) failed: {error}") from error


def _insert(db: sqlite3.Connection, collection: str, chunks: Iterable[Chunk]) -> None:
    for chunk in chunks:
        db.executemany("REPLACE INTO packed VALUES (?, ?, ?)", ((collection, key, row) for key, row in chunk.items()))
