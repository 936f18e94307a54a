"""The online store in Redis, which replicas on several machines can share."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from ....infra.errors import AdloomError, StoreUnreachable, UsageError
from .protocol import MAX_KEYS, Chunk

DEFAULT_TIMEOUT_S = 10  # for all but serving, which has a deadline
COOLDOWN_DEADLINES = 8  # once a deadline is missed, calls fail at once for this many, so requests do not wait in turn
MORE_ROOM = "Give Redis more memory and `maxmemory-policy noeviction`, and run `adloom materialize`."


class RedisBackend:
    """A `Backend` in which each collection is one hash.

    Redis may evict a hash at any time, and a later write would begin a new one without its rows. So each write checks
    in a transaction that its hash is still what it was.
    """

    largest_amendment: float = 2 * MAX_KEYS

    def __init__(self, url: str, deadline_s: float | None) -> None:
        import redis  # slow to import, and most projects run without it
        from redis import exceptions
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self._errors = exceptions
        timeout_s = deadline_s or DEFAULT_TIMEOUT_S
        self._cooldown_s = COOLDOWN_DEADLINES * (deadline_s or 0)
        self._cooldown_end = 0.0  # by the monotonic clock
        # The server may have closed an idle connection.
        retry_once = Retry(NoBackoff(), retries=1, supported_errors=(redis.ConnectionError,))
        try:
            self._client = redis.Redis.from_url(
                url, socket_timeout=timeout_s, socket_connect_timeout=timeout_s, retry=retry_once
            )
        except ValueError as error:
            raise UsageError(
                "ADLOOM_REDIS_URL must be like redis://:PASSWORD@HOST:6379/0, or rediss:// for TLS."
            ) from error

    def get(self, collection: str, keys: Sequence[str]) -> list[bytes | None]:
        with self._connection() as client:
            return client.hmget(collection, keys)

    def count(self, collection: str) -> int:
        with self._connection() as client:
            return client.hlen(collection)

    def amend(
        self, collection: str, chunks: Iterable[Chunk], removed: Sequence[str], only_if: tuple[str, bytes]
    ) -> bool:
        key, value = only_if
        with self._connection() as client, client.pipeline() as transaction:
            transaction.watch(collection)
            if transaction.hget(collection, key) != value:
                return False
            transaction.multi()
            for chunk in chunks:
                transaction.hset(collection, mapping=chunk)
            if removed:
                transaction.hdel(collection, *removed)
            return self._commit(transaction)

    def replace(self, collection: str, chunks: Iterable[Chunk]) -> None:
        # Rows go into a draft, a chunk at a time so that readers are served in between, and then it is swapped in.
        draft = f"{collection}:draft"
        with self._connection() as client:
            client.unlink(draft)
            try:
                written = sum(client.hset(draft, mapping=chunk) for chunk in chunks)
                if not self._publish(client, draft, collection, written):
                    raise AdloomError(
                        f"Redis dropped rows of {collection} while they were being written, so none of them "
                        f"were published. {MORE_ROOM}"
                    )
            except BaseException:
                with suppress(self._errors.RedisError):
                    client.unlink(draft)  # it may be what fills the memory
                raise

    def evicting_policy(self) -> str | None:
        with self._connection() as client:
            try:
                policy = client.info("memory").get("maxmemory_policy", "")  # hosted services often forbid CONFIG
            except self._errors.NoPermissionError:
                return None
        # The volatile policies evict only keys that expire, and a collection never does.
        return policy if policy.startswith("allkeys") else None

    def _publish(self, client: Any, draft: str, collection: str, written: int) -> bool:
        """Put the draft in the collection's place, if it still has every row that was written to it."""
        with client.pipeline() as transaction:
            transaction.watch(draft)
            if transaction.hlen(draft) != written:
                return False
            transaction.multi()
            transaction.unlink(collection)  # RENAME alone would block while it freed the old collection
            if written:
                transaction.rename(draft, collection)
            return self._commit(transaction)

    def _commit(self, transaction: Any) -> bool:
        """Run a transaction. If its watched key has changed or been evicted, write nothing and give False."""
        try:
            transaction.execute()
        except self._errors.WatchError as error:
            if isinstance(error.__context__, self._errors.ConnectionError | self._errors.TimeoutError):
                raise error.__context__ from None  # redis-py reports a lost connection as a changed key
            return False
        return True

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        if self._cooldown_end and time.monotonic() < self._cooldown_end:
            raise StoreUnreachable("The online feature store (Redis) has just missed its deadline.")
        try:
            yield self._client
        except self._errors.RedisError as error:
            if isinstance(error, self._errors.OutOfMemoryError):
                raise AdloomError(f"Redis has no room for the online features. {MORE_ROOM}") from error
            if isinstance(error, self._errors.TimeoutError):
                self._cooldown_end = time.monotonic() + self._cooldown_s
            raise StoreUnreachable(f"The online feature store (Redis) failed: {error}") from error
