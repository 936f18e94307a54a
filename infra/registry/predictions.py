"""The prediction log, and the feedback that joins to it. It holds scores, and none of a request's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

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


class Feedback(NamedTuple):
    """A client's label for one row of one request."""

    request_id: str
    row: int
    label: Any  # 0 or 1, a list of names, or None for a row that was shown and has no label yet


def log_predictions(registry: Registry, logged: Sequence[LoggedPrediction]) -> None:
    with registry.engine.begin() as db:
        db.execute(registry.insert(predictions).on_conflict_do_nothing(), [vars(entry) for entry in logged])


def add_feedback(registry: Registry, model: str, labels: Sequence[tuple[str, int, Any]]) -> None:
    """Store labels, each with the fields of `Feedback`. They may repeat, and come in any order."""
    entries = [
        {"model": model, "request_id": request_id, "row": row, "at": now(), "label": label}
        for request_id, row, label in labels
    ]
    with registry.engine.begin() as db:
        db.execute(feedback.insert(), entries)


def predictions_since(registry: Registry, model: str, start: datetime, only_labelled: bool) -> list[LoggedPrediction]:
    query = predictions.select().filter_by(model=model).where(predictions.c.at >= start)
    if only_labelled:
        query = query.where(predictions.c.request_id.in_(sa.select(feedback.c.request_id)))
    return [LoggedPrediction(*row) for row in registry.read(query)]


def feedback_since(registry: Registry, model: str, start: datetime) -> list[Feedback]:
    """Return the feedback that has come since a time, oldest first."""
    query = sa.select(feedback.c.request_id, feedback.c.row, feedback.c.label).filter_by(model=model)
    return [Feedback(*row) for row in registry.read(query.where(feedback.c.at >= start).order_by(feedback.c.id))]


def forget_predictions(registry: Registry, model: str, before: datetime, most_bytes: float) -> None:
    """Delete the predictions before a time, the oldest beyond a size, and feedback that joins to none."""
    entry_bytes = sa.func.length(predictions.c.scores) + ENTRY_BYTES
    bytes_since = sa.func.sum(entry_bytes).over(order_by=predictions.c.at.desc()).label("bytes_since")
    sizes = sa.select(predictions.c.at, bytes_since).filter_by(model=model).subquery()
    newest_to_drop = sa.select(sa.func.max(sizes.c.at)).where(sizes.c.bytes_since > most_bytes).scalar_subquery()
    is_old = (predictions.c.at < before) | (predictions.c.at <= newest_to_drop)
    registry.write(predictions.delete().filter_by(model=model).where(is_old))

    has_prediction = sa.exists().where(predictions.c.request_id == feedback.c.request_id)
    has_waited = feedback.c.at < now() - EARLY_FEEDBACK
    registry.write(feedback.delete().filter_by(model=model).where(has_waited, ~has_prediction))
