"""Live AUC and calibration: the prediction log joined to its feedback, and measured as the gate measures."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from ...features.rows import Ragged
from ...infra.registry import Registry
from ...infra.registry.predictions import LoggedPrediction, feedback_since, predictions_since
from ...serving.monitoring.health import Quality
from ...serving.settings import MonitorSettings
from ...trainers.metrics.scored import Scored
from ..gate.checks import calibration_of
from ..gate.evidence import Contender, Evidence

FEWEST_OF_A_CLASS = 30
LARGEST_LOG_ODDS = 50  # a logged score may be exactly 0 or 1
SCORE_BYTES = 4

Labels = dict[int, Any]  # of one request, by row


class _Impression(NamedTuple):
    request: int  # numbers the requests, because the rows of one may be correlated
    scores: bytes  # (labels,) float32
    label: Any


def live_quality(
    registry: Registry, model: str, monitor: MonitorSettings, labels_of: Callable[[int], Sequence[str]], now: datetime
) -> list[Quality]:
    """Measure each version that has logged predictions, newest first. `labels_of` names a version's outputs.

    Where silence means no click, only predictions older than the delay count. That goes for the clicked ones too,
    or the newest would all be positives.
    """
    start = now - monitor.delay - monitor.window
    feedback = _labels_by_request(registry, model, start)
    silence_is_negative = monitor.all_shown or any(None in labels.values() for labels in feedback.values())
    by_version = defaultdict[int, list[LoggedPrediction]](list)
    for prediction in predictions_since(registry, model, start, only_labelled=not monitor.all_shown):
        if not silence_is_negative or prediction.at <= now - monitor.delay:
            by_version[prediction.version].append(prediction)
    qualities = []
    for number in sorted(by_version, reverse=True):
        names = labels_of(number)
        impressions = _impressions(by_version[number], feedback, outputs=len(names), all_shown=monitor.all_shown)
        qualities.append(_measure(number, names, list(impressions)))
    return qualities


def _labels_by_request(registry: Registry, model: str, start: datetime) -> dict[str, Labels]:
    """Settle each row's label, from feedback that may repeat and come in any order."""
    by_request = defaultdict[str, Labels](dict)
    for request_id, row, label in feedback_since(registry, model, start):
        labels = by_request[request_id]
        earlier = labels.get(row)
        # A list of names replaces anything. Otherwise a click stands, and "shown" (None) replaces no label.
        if isinstance(label, list) or earlier is None or (not earlier and label is not None):
            labels[row] = label
    return by_request


def _impressions(
    predictions: Sequence[LoggedPrediction], feedback: dict[str, Labels], *, outputs: int, all_shown: bool
) -> Iterator[_Impression]:
    """Yield the rows that feedback names or, with `all_shown`, every row."""
    row_bytes = SCORE_BYTES * outputs
    for request, prediction in enumerate(predictions):
        labels = feedback.get(prediction.request_id, {})
        scored_rows = range(len(prediction.scores) // row_bytes)
        shown_rows = scored_rows if all_shown else [row for row in labels if row in scored_rows]
        for row in shown_rows:
            yield _Impression(request, prediction.scores[row * row_bytes : (row + 1) * row_bytes], labels.get(row))


def _measure(number: int, names: Sequence[str], impressions: list[_Impression]) -> Quality:
    columns = {name: column for column, name in enumerate(names)}
    positives_by_row = [_positive_columns(impression.label, columns) for impression in impressions]
    positives = np.array([column for row in positives_by_row for column in row], np.int32)
    truth = Ragged.of_lengths([len(row) for row in positives_by_row], positives, np.ones(len(positives), np.float32))

    scores = np.frombuffer(b"".join(impression.scores for impression in impressions), np.float32)
    log_odds = logit(scores.reshape(-1, len(names))).clip(-LARGEST_LOG_ODDS, LARGEST_LOG_ODDS)  # (rows, labels)
    scored = Scored.collect(names, len(impressions), [(log_odds, truth)])
    requests = np.array([impression.request for impression in impressions], int)
    evidence = Evidence(Contender(number, scored), groups=requests)

    auc, rarer_class_rows = evidence.challenger_auc
    calibration = calibration_of(evidence, "challenger") if auc and rarer_class_rows >= FEWEST_OF_A_CLASS else None
    if not auc or not calibration:
        return Quality(version=number, rows=len(impressions), positives=len(positives))
    return Quality(
        version=number,
        rows=len(impressions),
        positives=len(positives),
        auc=auc.value,
        auc_half_width=auc.half_width,
        calibration=calibration.value,
        calibration_half_width=calibration.half_width,
    )


def _positive_columns(label: Any, columns: dict[str, int]) -> list[int]:
    """Return the outputs that a label makes positive. Names that the version does not know are left out."""
    if isinstance(label, list):
        return sorted({columns[name] for name in label if name in columns})
    return [0] if label else []
