"""Opens the registry's database and brings it to the current revision."""

import re
from functools import lru_cache
from pathlib import Path
from sqlite3 import SQLITE_FULL, SQLITE_IOERR
from typing import Any

import sqlalchemy as sa
from sqlalchemy import event
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from ..errors import AdloomError, Unreachable
from ..workspace import Workspace
from .tables import REVISION

# A server that has gone silent is given up on, and so frees its locks, within about half a minute.
_POSTGRES_OPTIONS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
_SERVER_KEEPALIVES = "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3"
_ADVICE = "Check ADLOOM_DATABASE_URL or, if that is not set, .adloom/registry.db."
_MIGRATION_LOCK = 0x61646C6D6D696772  # "adlmmigr"


def connect(workspace: Workspace) -> sa.Engine:
    """Return an engine for the project's registry, which is created or migrated first if need be."""
    try:
        url = workspace.database_url
        engine = _new_engine(url, sqlite=True) if workspace.uses_sqlite else _shared_engine(url, sqlite=False)
        if _revision(engine) != REVISION:
            with workspace.lock("migration"):
                _upgrade(engine)
    except (SQLAlchemyError, ImportError, ValueError) as error:
        raise AdloomError(f"The registry does not open: {getattr(error, 'orig', error)}\n{_ADVICE}") from error
    return engine


def _new_engine(url: str, *, sqlite: bool) -> sa.Engine:
    if sqlite:
        engine = sa.create_engine(url, connect_args={"timeout": 30})
        # Replicas write their counts while others read, which in the default mode would block each other.
        set_up = "PRAGMA journal_mode = WAL"
    else:
        url = re.sub("^postgres(ql)?://", "postgresql+psycopg://", url)
        engine = sa.create_engine(url, pool_pre_ping=True, pool_size=2, max_overflow=16, connect_args=_POSTGRES_OPTIONS)
        set_up = _SERVER_KEEPALIVES

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        connection.execute(set_up)
        connection.commit()

    @event.listens_for(engine, "handle_error")
    def explain(context: sa.engine.ExceptionContext) -> None:
        if not isinstance(context.sqlalchemy_exception, OperationalError) or context.is_pre_ping:
            return
        cause = str(context.original_exception).splitlines()[0]
        primary_code = getattr(context.original_exception, "sqlite_errorcode", 0) & 0xFF
        if primary_code in (SQLITE_FULL, SQLITE_IOERR):
            raise AdloomError(f"The registry cannot be written: {cause}. Is its disk full?")
        raise Unreachable(f"The registry does not answer: {cause}\n{_ADVICE}")

    return engine


_shared_engine = lru_cache(4)(_new_engine)  # one pool per process, however many parts of it open the registry


def _revision(engine: sa.Engine) -> str | None:
    """Read the revision without Alembic, whose import would take a third of the time of `adloom status`."""
    with engine.connect() as connection:
        if not sa.inspect(connection).has_table("alembic_version"):
            return None
        return connection.scalar(sa.text("SELECT version_num FROM alembic_version"))


def _upgrade(engine: sa.Engine) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config()
    migrations = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", migrations.replace("%", "%%"))  # Alembic interpolates options
    with engine.begin() as connection:
        if engine.dialect.name == "sqlite":
            # Python's driver opens no transaction for DDL, so a kill would leave half of the tables.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:  # several machines may start at once
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        config.attributes["connection"] = connection
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise AdloomError(f"The registry was written by a newer adloom ({error}). Upgrade.") from error
