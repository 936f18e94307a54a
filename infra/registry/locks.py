"""Locks among all who share a registry. Each dies with its holder: a file lock, or on Postgres an advisory one."""

import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from ..errors import Busy
from ..workspace import Workspace

UP = "up"  # held by `adloom up`, and also the name of its deployment
MATERIALIZING = "materialize"
NAMESPACE = 0x61646C6D  # "adlm", apart from the advisory locks of other programs


def run_lock(model: str, is_experiment: bool = False) -> str:
    """Name the lock of a model's runs. Experiments have their own, so that none makes a scheduled run wait or skip."""
    return f"experiment-{model}" if is_experiment else f"run-{model}"


class Locks:
    def __init__(self, workspace: Workspace, engine: sa.Engine) -> None:
        self._workspace = workspace
        self._engine = engine
        self._on_postgres = engine.dialect.name == "postgresql"

    @contextmanager
    def hold(self, name: str, *, busy: str | None = None) -> Iterator[None]:
        """Hold a lock inside the block. If it is taken, wait for it, or raise `Busy` with the message `busy`."""
        with self._workspace.lock(name, busy=busy):
            if not self._on_postgres:
                yield
                return
            with self._engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
                try:
                    while not db.scalar(sa.select(sa.func.pg_try_advisory_lock(NAMESPACE, _advisory_key(name)))):
                        if busy:
                            raise Busy(busy)
                        time.sleep(0.1)
                    yield
                finally:
                    db.invalidate()  # closing the connection frees the lock, where the pool would keep both

    def is_held(self, name: str) -> bool:
        if not self._on_postgres:
            return self._workspace.is_locked(name)
        query = sa.text(
            "SELECT count(*) FROM pg_locks JOIN pg_database ON pg_database.oid = database WHERE locktype = 'advisory' "
            "AND datname = current_database() AND classid::bigint = :namespace AND objid::bigint = :number"
        )
        with self._engine.connect() as db:
            return bool(db.scalar(query, {"namespace": NAMESPACE, "number": _advisory_key(name)}))


def _advisory_key(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1  # Postgres takes a signed 32-bit number
