"""Locks among all who share a registry. Each dies with its holder: a file lock, or on Postgres an advisory one."""

import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from ..errors import Busy
from ..workspace import Workspace

UP, MATERIALIZING = "up", "materialize"
NAMESPACE = 0x61646C6D  # "adlm", apart from the advisory locks of other programs


def run_lock(model: str, is_experiment: bool = False) -> str:
    """Experiments have a lock of their own, so that none ever makes a scheduled run wait or skip."""
    return f"{'experiment' if is_experiment else 'run'}-{model}"


class Locks:
    def __init__(self, workspace: Workspace, engine: sa.Engine) -> None:
        self._workspace, self._engine, self._shared = workspace, engine, engine.dialect.name == "postgresql"

    @contextmanager
    def hold(self, name: str, *, busy: str | None = None) -> Iterator[None]:
        """With `busy`, fails with that message instead of waiting."""
        with self._workspace.lock(name, busy=busy):
            if not self._shared:
                yield
                return
            with self._engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
                try:
                    while not db.scalar(sa.select(sa.func.pg_try_advisory_lock(NAMESPACE, _number(name)))):
                        if busy:
                            raise Busy(busy)
                        time.sleep(0.1)
                    yield
                finally:
                    db.invalidate()  # closing the connection frees the lock, where the pool would keep both

    def is_held(self, name: str) -> bool:
        if not self._shared:
            return self._workspace.is_locked(name)
        query = sa.text(
            "SELECT count(*) FROM pg_locks JOIN pg_database ON pg_database.oid = database WHERE locktype = 'advisory' "
            "AND datname = current_database() AND classid::bigint = :namespace AND objid::bigint = :number"
        )
        with self._engine.connect() as db:
            return bool(db.scalar(query, {"namespace": NAMESPACE, "number": _number(name)}))


def _number(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1
