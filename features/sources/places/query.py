"""Runs a source's SQL query, and streams its rows into a Parquet file."""

import re
import secrets
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ....infra import progress
from ....infra.errors import DataRefused
from ...settings import Source
from .database import connected
from .query_rows import write_rows
from .reads import Listing, Reads
from .unloads import unloaded
from .window import Window, empty_window

BATCH_ROWS = 20_000


def unload_query(source: Source, *, root: Path, state: Path, window: Window | None, reads: Reads) -> Listing:
    """Run the query, for all its rows or for those that a window needs."""
    with progress.step(f"Reading {source.name}") as step, connected(source, root) as connection:
        snapshot = f"the database at {datetime.now(UTC):%F %T} UTC"
        since, condition = _window_condition(connection, source, window) if window else (None, None)
        statement = _as_text(source) if condition is None else _select_all(source).where(condition)

        def write(file: Path) -> None:
            with connection.execute(statement, execution_options={"stream_results": True}) as result:
                rows = write_rows(_distinct_names(source, result), result.partitions(BATCH_ROWS), file)
            if not rows and since:
                raise empty_window(source.name, since)
            if not rows:
                raise DataRefused(f"{source.name} gives no rows. Check the source's `sql`.")
            step.result = f"{rows:,} rows of {snapshot}"

        copy = unloaded(
            state,
            origin=(source.sql, source.connection, window.length if window else None),
            version=secrets.token_hex(),  # a database does not say whether its rows have changed
            name=str(source.connection),
            write=write,
        )
        file = reads.in_use.enter_context(copy)
    reads.snapshots[source.name] = snapshot
    return Listing([file], since)


def query_columns(source: Source, root: Path) -> list[str]:
    """Have the database check the query and name its columns, without any row."""
    with connected(source, root) as connection:
        return _column_names(connection, source)


def _as_text(source: Source) -> sa.TextClause:
    """Give the query in a form that fits into another, even if it ends in a semicolon or a comment."""
    query = re.sub(r";\s*(--[^\n']*\s*)*$", "", source.sql or "")
    # SQLAlchemy would take `:name` for a parameter, even within quotes.
    return sa.text(query.replace(":", r"\:") + "\n")


def _subquery(source: Source) -> sa.Subquery:
    return _as_text(source).columns().subquery("source_rows")


def _select_all(source: Source) -> sa.Select[Any]:
    return sa.select(sa.text("*")).select_from(_subquery(source))


def _column_names(connection: sa.Connection, source: Source) -> list[str]:
    with connection.execute(_select_all(source).where(sa.false())) as result:
        return _distinct_names(source, result)


def _distinct_names(source: Source, result: sa.CursorResult[Any]) -> list[str]:
    names = list(result.keys())
    for name, count in Counter(names).items():
        if count > 1 or f"{name}:1" in names:  # SQLite's name for the second, in a subquery
            raise DataRefused(f'{source.name} gives two columns named "{name}". Rename one of them with AS.')
    return names


def _window_condition(
    connection: sa.Connection, source: Source, window: Window
) -> tuple[datetime | None, sa.ColumnElement[bool] | None]:
    """Give the time from which all rows will come, and the condition for that. Both are None if all rows must."""
    name = window.stored_column(_column_names(connection, source))
    if not name:
        return None, None
    column = sa.column(name)
    rows = _subquery(source)
    # Drivers do not say what type a column has, so one of its values has to show it.
    sample = connection.scalar(sa.select(column).select_from(rows).where(column.is_not(None)).limit(1))
    python_type = type(sample)
    example = window.as_stored(datetime.now(UTC), python_type)
    if example is None or not window.times_of([sample]):
        return None, None

    def newest_before(limit: datetime) -> datetime | None:
        query = sa.select(sa.func.max(column)).select_from(rows).where(column < window.as_stored(limit, python_type))
        times = window.times_of([connection.scalar(query)])
        return times[0] if times else None

    since = window.first_needed(newest_before)
    if not since:
        return None, None
    # Rows without a valid time come too, so that they are refused as they are in a file.
    conditions = [column >= window.lower_bound(since, python_type), column.is_(None)]
    if isinstance(example, str):
        starts_like_a_day = re.sub(r"\d", "_", example) + "%"  # such as ____-__-__%
        conditions.append(column.not_like(starts_like_a_day))
    return since, sa.or_(*conditions)
