"""The prediction log, and the feedback that joins to it. It holds scores, and none of a request's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from .registry import Registry, now
from .tables import feedback, predictions

ENTRY_BYTES = 200  # what a prediction takes in the database, its scores aside
EARLY_FEEDBACK = timedelta(minutes=10)  # it may arrive before a replica has written its prediction


@dataclass(frozen=True)
class LoggedPrediction:
    request_id: str
    model: str
    version: int
    at: datetime
    scores: bytes  # (rows, labels) float32


def log_predictions(registry: Registry, logged: Sequence[LoggedPrediction]) -> None:
    with registry.engine.begin() as db:
        db.execute(registry.insert(predictions).on_conflict_do_nothing(), [vars(each) for each in logged])


def add_feedback(registry: Registry, model: str, labels: Sequence[tuple[str, int, Any]]) -> None:
    """Each is a request's id, a row and its label. They may repeat, and come in any order."""
    entries = [{"model": model, "request_id": i, "row": row, "at": now(), "label": label} for i, row, label in labels]
    with registry.engine.begin() as db:
        db.execute(feedback.insert(), entries)


def predictions_since(registry: Registry, model: str, start: datetime, only_labelled: bool) -> list[LoggedPrediction]:
    query = predictions.select().filter_by(model=model).where(predictions.c.at >= start)
    if only_labelled:
        query = query.where(predictions.c.request_id.in_(sa.select(feedback.c.request_id)))
    return [LoggedPrediction(*row) for row in registry.read(query)]


def feedback_since(registry: Registry, model: str, start: datetime) -> Sequence[tuple[str, int, Any]]:
    """As given to `add_feedback`, oldest first."""
    query = sa.select(feedback.c.request_id, feedback.c.row, feedback.c.label).filter_by(model=model)
    return [tuple(row) for row in registry.read(query.where(feedback.c.at >= start).order_by(feedback.c.id))]


def forget_predictions(registry: Registry, model: str, before: datetime, most_bytes: float) -> None:
    """Those before a time, and the oldest beyond a size. Feedback goes once nothing is left for it to join."""
    held = sa.func.sum(sa.func.length(predictions.c.scores) + ENTRY_BYTES).over(order_by=predictions.c.at.desc())
    newest = sa.select(predictions.c.at, held.label("bytes")).filter_by(model=model).subquery()
    beyond = sa.select(sa.func.max(newest.c.at)).where(newest.c.bytes > most_bytes).scalar_subquery()
    joins = sa.exists().where(predictions.c.request_id == feedback.c.request_id)
    registry.write(
        predictions.delete().filter_by(model=model).where((predictions.c.at < before) | (predictions.c.at <= beyond))
    )
    registry.write(feedback.delete().filter_by(model=model).where(feedback.c.at < now() - EARLY_FEEDBACK, ~joins))
