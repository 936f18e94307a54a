"""Copies one registry into another."""

import sqlalchemy as sa

from ..errors import UsageError
from .registry import Registry
from .tables import metadata, runs

ROWS_AT_ONCE = 1000


def holds_all_runs(target: Registry, source: Registry) -> bool:
    """Tell whether `target` is `source`, or began as a copy of it that `source` has not gone beyond."""
    newest = source.read(sa.select(runs.c.id, runs.c.started_at).order_by(runs.c.id.desc()).limit(1))
    return all(target.read(runs.select().filter_by(**run._asdict())) for run in newest)


def require_empty(registry: Registry) -> None:
    if registry.read_first(runs.select()):
        raise UsageError("The registry at ADLOOM_DATABASE_URL has runs of its own. Give each project its own database.")


def copy_registry(source: Registry, target: Registry) -> int:
    """Copy every table in one transaction, and return the number of rows."""
    count = 0
    with source.engine.connect() as reader, target.engine.begin() as writer:
        for table in metadata.sorted_tables:
            writer.execute(table.delete())
            for rows in reader.execute(table.select()).partitions(ROWS_AT_ONCE):
                writer.execute(table.insert(), [row._asdict() for row in rows])
                count += len(rows)
            if writer.dialect.name == "postgresql":
                _advance_sequence(writer, table)
    return count


def _advance_sequence(db: sa.Connection, table: sa.Table) -> None:
    """Have Postgres number new rows after the copied ones. Rows that bring their own ids do not move its counter."""
    serial = table.autoincrement_column
    if serial is not None:
        sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
        next_id = sa.func.coalesce(sa.func.max(serial), 0) + 1
        db.execute(sa.select(sa.func.setval(sequence, next_id, False)))
