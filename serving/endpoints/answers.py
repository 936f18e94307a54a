"""Each task's answer format."""

from typing import Any

import numpy as np

from ...infra.settings import suggest
from ...trainers.metrics.segments import top_labels
from ..replica.scorer import Scorer
from ..requests import PredictRequest, Refusal


def answer(scorer: Scorer, request: PredictRequest, scores: np.ndarray) -> dict[str, Any]:
    """`scores` is (rows, labels)."""
    if scorer.task == "segments":
        return {"segments": _segments(scorer, request, scores)}
    if (request.top_k, request.threshold, request.segments) != (None, None, None):
        raise Refusal(422, "top_k, threshold and segments apply to segment models only.")
    return {"scores": scores[:, 0].tolist()}


def _segments(scorer: Scorer, request: PredictRequest, scores: np.ndarray) -> list[list[dict[str, Any]]]:
    """Best first: all of them, less what `segments`, `threshold` and `top_k` each leave out."""
    names = scorer.labels
    if request.threshold is not None:
        lowest = scorer.bundle.manifest.thresholds if request.threshold == "fitted" else request.threshold
        scores = np.where(scores >= np.asarray(lowest, np.float32), scores, -1)
    if request.segments is not None:
        positions = {name: index for index, name in enumerate(names)}
        if unknown := [name[:80] for name in request.segments if name not in positions]:
            raise Refusal(422, f'segments: this version has no "{unknown[0]}". {suggest(unknown[0], names)}')
        names = tuple(dict.fromkeys(request.segments))
        scores = scores[:, [positions[name] for name in names]]
    if not scores.size:
        return [[] for _ in scores]
    best = top_labels(scores, request.top_k or len(names))
    return [
        [{"name": names[index], "score": score} for index, score in zip(indices, row, strict=True) if score >= 0]
        for indices, row in zip(best.tolist(), np.take_along_axis(scores, best, 1).tolist(), strict=True)
    ]
