"""The database's clock. Machines that share a registry compare times on this one, because their own may differ."""

from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from .tables import Instant


def database_time(offset: timedelta = timedelta(0)) -> sa.ColumnElement[datetime]:
    """Return an SQL expression for the time at which the database evaluates it, plus an offset."""
    return _SecondsFromNow(sa.literal(offset.total_seconds(), sa.Float))


class _SecondsFromNow(FunctionElement[datetime]):
    type = Instant()
    inherit_cache = True


@compiles(_SecondsFromNow, "postgresql")
def _on_postgres(element: _SecondsFromNow, compiler: SQLCompiler, **options: Any) -> str:
    # now() would be the start of the transaction, which may have waited long for a lock.
    return f"(clock_timestamp() + make_interval(secs => {compiler.process(element.clauses, **options)}))"


@compiles(_SecondsFromNow, "sqlite")
def _on_sqlite(element: _SecondsFromNow, compiler: SQLCompiler, **options: Any) -> str:
    # SQLite compares times as text, so this has six decimals, like those that SQLAlchemy writes.
    return f"strftime('%Y-%m-%d %H:%M:%f000', 'now', {compiler.process(element.clauses, **options)} || ' seconds')"
