"""Copies one registry into another."""

import sqlalchemy as sa

from ..errors import UsageError
from .registry import Registry
from .tables import metadata, runs

ROWS_AT_ONCE = 1000


def holds_all_runs(target: Registry, source: Registry) -> bool:
    """Whether `target` is `source`, or began as a copy of it that `source` has not gone beyond."""
    newest = source.read(sa.select(runs.c.id, runs.c.started_at).order_by(runs.c.id.desc()).limit(1))
    return all(target.read(runs.select().filter_by(**run._asdict())) for run in newest)


def require_empty(registry: Registry) -> None:
    if registry.read(runs.select().limit(1)):
        raise UsageError("The registry at ADLOOM_DATABASE_URL has runs of its own. Give each project its own database.")


def copy_registry(source: Registry, target: Registry) -> int:
    """Every table, in one transaction. Gives the rows."""
    count = 0
    with source.engine.connect() as old, target.engine.begin() as new:
        for table in metadata.sorted_tables:
            new.execute(table.delete())
            for rows in old.execute(table.select()).partitions(ROWS_AT_ONCE):
                new.execute(table.insert(), [row._asdict() for row in rows])
                count += len(rows)
            if new.dialect.name == "postgresql" and (serial := table.autoincrement_column) is not None:
                sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
                new.execute(sa.select(sa.func.setval(sequence, sa.func.coalesce(sa.func.max(serial), 0) + 1, False)))
    return count
