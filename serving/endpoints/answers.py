"""The part of an answer that the model's task writes, from the scores and from what the request selects of them."""

from typing import Any

import numpy as np

from ...infra.errors import UsageError
from ...trainers.tasks.task import Selection
from ..replica.scorer import Scorer
from ..requests import PredictRequest, Refusal


def task_answer(scorer: Scorer, request: PredictRequest, scores: np.ndarray) -> dict[str, Any]:
    """Write probabilities, which are (rows, labels), in the format of the version's task."""
    try:
        return scorer.task.answer(scores, scorer.labels, _selection(scorer, request))
    except UsageError as fault:
        raise Refusal(422, str(fault)) from None


def _selection(scorer: Scorer, request: PredictRequest) -> Selection | None:
    if request.top_k is None and request.threshold is None and request.segments is None:
        return None
    if not scorer.task.selects_labels:
        raise Refusal(422, "top_k, threshold and segments apply to segment models only.")
    lowest = scorer.bundle.manifest.lowest(request.threshold)
    return Selection(top_k=request.top_k, lowest=lowest, names=request.segments)
