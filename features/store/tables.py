"""The online store's storage: one table of packed rows per view, on SQLite or Redis."""

import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from ...infra.errors import StoreUnreachable, UsageError

Chunk = dict[str, bytes]
REDIS_TIMEOUT_S = 10  # for all but serving, which has a deadline
REST_DEADLINES = 8  # after one is missed, reads fail at once for this many, so that each request does not wait in turn
MAX_KEYS = 10_000  # in one statement: under SQLite's limit on variables, and brief for Redis


class Tables(Protocol):
    def get(self, table: str, keys: Sequence[str]) -> list[bytes | None]: ...

    def count(self, table: str) -> int: ...

    def put(self, table: str, rows: Chunk) -> None: ...

    def delete(self, table: str, keys: Sequence[str]) -> None: ...

    def replace(self, table: str, chunks: Iterable[Chunk]) -> None:
        """Readers see the old table or the new one, even if the writer is killed."""


def open_tables(address: str, deadline_s: float | None = None) -> Tables:
    return RedisTables(address, deadline_s) if "://" in address else SqliteTables(address)


class SqliteTables:
    def __init__(self, path: str) -> None:
        self._lock = threading.Lock()
        self._db = sqlite3.connect(path, timeout=60, check_same_thread=False)
        with self._connection() as db:
            db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA mmap_size = 1073741824; CREATE TABLE IF NOT EXISTS packed "
                "(view TEXT, key TEXT, row BLOB, PRIMARY KEY (view, key)) WITHOUT ROWID"
            )

    def get(self, table: str, keys: Sequence[str]) -> list[bytes | None]:
        found: Chunk = {}
        with self._connection() as db:
            for start in range(0, len(keys), MAX_KEYS):
                some = keys[start : start + MAX_KEYS]
                marks = ",".join("?" * len(some))
                found.update(
                    db.execute(f"SELECT key, row FROM packed WHERE view = ? AND key IN ({marks})", (table, *some))
                )
        return [found.get(key) for key in keys]

    def count(self, table: str) -> int:
        with self._connection() as db:
            return db.execute("SELECT count(*) FROM packed WHERE view = ?", (table,)).fetchone()[0]

    def put(self, table: str, rows: Chunk) -> None:
        with self._connection() as db, db:
            self._insert(db, table, rows)

    def delete(self, table: str, keys: Sequence[str]) -> None:
        with self._connection() as db, db:
            db.executemany("DELETE FROM packed WHERE view = ? AND key = ?", ((table, key) for key in keys))

    def replace(self, table: str, chunks: Iterable[Chunk]) -> None:
        with self._connection() as db, db:
            db.execute("DELETE FROM packed WHERE view = ?", (table,))
            for rows in chunks:
                self._insert(db, table, rows)

    @staticmethod
    def _insert(db: sqlite3.Connection, table: str, rows: Chunk) -> None:
        db.executemany("REPLACE INTO packed VALUES (?, ?, ?)", ((table, *item) for item in rows.items()))

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                yield self._db
        except sqlite3.Error as error:
            raise StoreUnreachable(f"The online feature store (SQLite) failed: {error}") from error


class RedisTables:
    """A table is one hash."""

    def __init__(self, url: str, deadline_s: float | None) -> None:
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self._error, self._timeout, seconds = redis.RedisError, redis.TimeoutError, deadline_s or REDIS_TIMEOUT_S
        self._rest_s, self._resting_until = REST_DEADLINES * (deadline_s or 0), 0.0
        again = Retry(NoBackoff(), 1, (redis.ConnectionError,))  # the server may have closed an idle connection
        try:
            self._client = redis.Redis.from_url(
                url, socket_timeout=seconds, socket_connect_timeout=seconds, retry=again
            )
        except ValueError as error:
            raise UsageError(
                "ADLOOM_REDIS_URL must be like redis://:PASSWORD@HOST:6379/0, or rediss:// for TLS."
            ) from error

    def get(self, table: str, keys: Sequence[str]) -> list[bytes | None]:
        with self._connection() as client:
            return client.hmget(table, keys)

    def count(self, table: str) -> int:
        with self._connection() as client:
            return client.hlen(table)

    def put(self, table: str, rows: Chunk) -> None:
        with self._connection() as client:
            client.hset(table, mapping=rows)

    def delete(self, table: str, keys: Sequence[str]) -> None:
        with self._connection() as client:
            for start in range(0, len(keys), MAX_KEYS):
                client.hdel(table, *keys[start : start + MAX_KEYS])

    def replace(self, table: str, chunks: Iterable[Chunk]) -> None:
        draft = f"{table}:draft"
        with self._connection() as client:
            client.unlink(draft)
            for rows in chunks:
                client.hset(draft, mapping=rows)
            swap = client.pipeline().unlink(table)  # RENAME alone would block while it freed the old table
            (swap.rename(draft, table) if client.exists(draft) else swap).execute()

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        if self._resting_until and time.monotonic() < self._resting_until:
            raise StoreUnreachable("The online feature store (Redis) has just missed its deadline.")
        try:
            yield self._client
        except self._error as error:
            if isinstance(error, self._timeout):
                self._resting_until = time.monotonic() + self._rest_s
            raise StoreUnreachable(f"The online feature store (Redis) failed: {error}") from error
