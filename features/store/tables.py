"""The online store's storage: one table of packed rows per view, on SQLite or Redis."""

import math
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from ...infra.errors import AdloomError, StoreUnreachable, UsageError

Chunk = dict[str, bytes]
REDIS_TIMEOUT_S = 10  # for all but serving, which has a deadline
REST_DEADLINES = 8  # after one is missed, reads fail at once for this many, so that each request does not wait in turn
MAX_KEYS = 10_000  # in one statement: under SQLite's limit on variables, and brief for Redis
MORE_ROOM = "Give Redis more memory and `maxmemory-policy noeviction`, and run `adloom materialize`."


class Tables(Protocol):
    """Readers see all of a write or none of it, even if the writer is killed."""

    largest_amendment: float  # in rows. A larger one would keep readers waiting, so replace the table instead.

    def get(self, table: str, keys: Sequence[str]) -> list[bytes | None]: ...

    def count(self, table: str) -> int: ...

    def amend(self, table: str, chunks: Iterable[Chunk], removed: Sequence[str], provided: tuple[str, bytes]) -> bool:
        """Write and remove rows, but only if the table still has the `provided` key and value. False if not."""
        ...

    def replace(self, table: str, chunks: Iterable[Chunk]) -> None: ...

    def evicting_policy(self) -> str | None:
        """The name of a setting under which the store may drop a table by itself, if it has one."""


def open_tables(address: str, deadline_s: float | None = None) -> Tables:
    return RedisTables(address, deadline_s) if "://" in address else SqliteTables(address)


class SqliteTables:
    largest_amendment: float = math.inf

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

    def amend(self, table: str, chunks: Iterable[Chunk], removed: Sequence[str], provided: tuple[str, bytes]) -> bool:
        with self._connection() as db, db:
            db.execute("BEGIN IMMEDIATE")
            found = db.execute("SELECT 1 FROM packed WHERE view = ? AND key = ? AND row = ?", (table, *provided))
            if not found.fetchall():
                return False
            for rows in chunks:
                self._insert(db, table, rows)
            db.executemany("DELETE FROM packed WHERE view = ? AND key = ?", ((table, key) for key in removed))
        return True

    def replace(self, table: str, chunks: Iterable[Chunk]) -> None:
        with self._connection() as db, db:
            db.execute("DELETE FROM packed WHERE view = ?", (table,))
            for rows in chunks:
                self._insert(db, table, rows)

    def evicting_policy(self) -> str | None:
        return None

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
    """A table is one hash. Redis evicts a hash whole, and a later write would begin a new one without its rows."""

    largest_amendment: float = 2 * MAX_KEYS

    def __init__(self, url: str, deadline_s: float | None) -> None:
        import redis
        from redis import exceptions
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self._errors = exceptions
        seconds = deadline_s or REDIS_TIMEOUT_S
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

    def amend(self, table: str, chunks: Iterable[Chunk], removed: Sequence[str], provided: tuple[str, bytes]) -> bool:
        key, value = provided
        with self._connection() as client, client.pipeline() as change:
            change.watch(table)
            if change.hget(table, key) != value:
                return False
            change.multi()
            for rows in chunks:
                change.hset(table, mapping=rows)
            if removed:
                change.hdel(table, *removed)
            return self._commit(change)

    def replace(self, table: str, chunks: Iterable[Chunk]) -> None:
        draft = f"{table}:draft"
        with self._connection() as client:
            client.unlink(draft)
            try:
                written = sum(client.hset(draft, mapping=rows) for rows in chunks)
                if not self._publish(client, draft, table, written):
                    raise AdloomError(
                        f"Redis dropped rows of {table} while they were being written, so none of them "
                        f"were published. {MORE_ROOM}"
                    )
            except BaseException:
                with suppress(self._errors.RedisError):
                    client.unlink(draft)  # which may be what fills the memory
                raise

    def evicting_policy(self) -> str | None:
        with self._connection() as client:
            try:
                policy = client.info("memory").get("maxmemory_policy", "")  # hosted services often forbid CONFIG
            except self._errors.NoPermissionError:
                return None
        # The volatile policies evict only keys that expire, and a table never does.
        return policy if policy.startswith("allkeys") else None

    def _publish(self, client: Any, draft: str, table: str, written: int) -> bool:
        """Put the draft in the table's place, if it still has every row that was written to it."""
        with client.pipeline() as swap:
            swap.watch(draft)
            if swap.hlen(draft) != written:
                return False
            swap.multi()
            swap.unlink(table)  # RENAME alone would block while it freed the old table
            if written:
                swap.rename(draft, table)
            return self._commit(swap)

    def _commit(self, transaction: Any) -> bool:
        """False if the watched key has changed or been evicted. Nothing is written then."""
        try:
            transaction.execute()
        except self._errors.WatchError as error:
            if isinstance(error.__context__, self._errors.ConnectionError | self._errors.TimeoutError):
                raise error.__context__ from None  # redis-py reports a lost connection as a changed key
            return False
        return True

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        if self._resting_until and time.monotonic() < self._resting_until:
            raise StoreUnreachable("The online feature store (Redis) has just missed its deadline.")
        try:
            yield self._client
        except self._errors.RedisError as error:
            if isinstance(error, self._errors.OutOfMemoryError):
                raise AdloomError(f"Redis has no room for the online features. {MORE_ROOM}") from error
            if isinstance(error, self._errors.TimeoutError):
                self._resting_until = time.monotonic() + self._rest_s
            raise StoreUnreachable(f"The online feature store (Redis) failed: {error}") from error
