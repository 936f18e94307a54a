"""Live AUC and calibration: the prediction log joined to its feedback, and measured as the gate measures."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any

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
Labels = dict[int, Any]  # of one request, by row


def live_quality(
    registry: Registry, model: str, monitor: MonitorSettings, labels_of: Callable[[int], Sequence[str]], now: datetime
) -> list[Quality]:
    """By version, newest first.

    Where silence means no click, only predictions older than the delay count. That goes for the clicked ones too,
    or the newest would all be positives.
    """
    start, feedback = now - monitor.delay - monitor.window, defaultdict[str, Labels](dict)
    for request, row, label in feedback_since(registry, model, start):
        earlier = feedback[request].get(row)
        if isinstance(label, list) or not (earlier or (label is None and earlier is not None)):  # a click stands
            feedback[request][row] = label
    waits = monitor.all_shown or any(None in labels.values() for labels in feedback.values())
    by_version = defaultdict[int, list[LoggedPrediction]](list)
    for prediction in predictions_since(registry, model, start, only_labelled=not monitor.all_shown):
        if not waits or prediction.at <= now - monitor.delay:
            by_version[prediction.version].append(prediction)
    return [
        _measure(
            number, labels_of(number), list(_impressions(own, feedback, len(labels_of(number)), monitor.all_shown))
        )
        for number, own in sorted(by_version.items(), reverse=True)
    ]


def _impressions(
    predictions: Sequence[LoggedPrediction], feedback: dict[str, Labels], width: int, all_shown: bool
) -> Iterator[tuple[int, bytes, Any]]:
    """Each with its request's number, its scores and its label."""
    size = 4 * width
    for request, prediction in enumerate(predictions):
        labels, rows = feedback.get(prediction.request_id, {}), range(len(prediction.scores) // size)
        for row in rows if all_shown else (row for row in labels if row in rows):
            yield request, prediction.scores[row * size : (row + 1) * size], labels.get(row)


def _measure(number: int, names: Sequence[str], impressions: list[tuple[int, bytes, Any]]) -> Quality:
    positions = {name: index for index, name in enumerate(names)}
    positives = [
        sorted({positions[name] for name in label if name in positions})
        if isinstance(label, list)
        else [0] * bool(label)
        for *_, label in impressions
    ]
    found = np.array([index for own in positives for index in own], np.int32)
    counted = Quality(version=number, rows=len(impressions), positives=len(found))
    scores = np.frombuffer(b"".join(scores for _, scores, _ in impressions), np.float32).reshape(-1, len(names))
    truth = Ragged.of_lengths([len(own) for own in positives], found, np.ones(len(found), np.float32))
    scored = Scored.collect(names, len(scores), [(logit(scores).clip(-50, 50), truth)])
    evidence = Evidence(Contender(number, scored), groups=np.array([request for request, *_ in impressions], int))
    auc, rarer = evidence.own_auc
    if not auc or rarer < FEWEST_OF_A_CLASS or not (ratio := calibration_of(evidence, "challenger")):
        return counted
    figures = {
        "auc": auc.value,
        "auc_half_width": auc.half_width,
        "calibration": ratio.value,
        "calibration_half_width": ratio.half_width,
    }
    return counted.model_copy(update=figures)
