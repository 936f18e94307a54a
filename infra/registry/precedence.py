"""An operator's rollback outranks every run that began before it. The order is the registry's own, with no clock.

Each model has a note with the id of the newest run that is outranked. Rolling back, starting a run and staging a
version all lock the model's row of aliases first, so each sees the whole of what the others did before it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import sqlalchemy as sa

from .tables import audit, notes, runs

# By model, the id of the last rollback at the time when the work in this context was asked for.
_known_rollbacks: ContextVar[dict[str, int] | None] = ContextVar("known_rollbacks", default=None)


@contextmanager
def asked_for_now(engine: sa.Engine) -> Iterator[None]:
    """Count the runs that start inside this block as having begun on entering it.

    A command starts its engines, and may run other models, long before it records a run.
    """
    with engine.connect() as db:
        token = _known_rollbacks.set(_last_rollbacks(db))
    try:
        yield
    finally:
        _known_rollbacks.reset(token)


def rolled_back_since_asked(db: sa.Connection, model: str) -> bool:
    """Tell whether the model was rolled back since the enclosing `asked_for_now` began, if there is one."""
    known = _known_rollbacks.get()
    return known is not None and _last_rollbacks(db).get(model) != known.get(model)


def outrank_runs(db: sa.Connection, model: str) -> None:
    """Keep every run of the model so far from staging a version."""
    newest = db.scalar(sa.select(sa.func.max(runs.c.id)).where(runs.c.model == model))
    db.execute(notes.delete().where(notes.c.subject == _subject(model)))
    db.execute(notes.insert().values(subject=_subject(model), content={"newest_run": newest or 0}))


def is_outranked(db: sa.Connection, model: str, run_id: int) -> bool:
    note = db.scalar(sa.select(notes.c.content).where(notes.c.subject == _subject(model)))
    return note is not None and run_id <= note["newest_run"]


def _last_rollbacks(db: sa.Connection) -> dict[str, int]:
    query = sa.select(audit.c.model, sa.func.max(audit.c.id)).where(audit.c.action == "rolled_back")
    return dict(db.execute(query.group_by(audit.c.model)).all())


def _subject(model: str) -> str:
    return f"outranked/{model}"
