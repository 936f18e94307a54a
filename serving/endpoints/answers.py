"""Each task's answer format."""

from typing import Any

import numpy as np

from ...infra.settings import suggest
from ...trainers.metrics.segments import ranked_labels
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
    names, lowest = scorer.labels, scorer.bundle.manifest.lowest(request.threshold)
    if request.segments is not None:
        positions = {name: index for index, name in enumerate(names)}
        if unknown := [name[:80] for name in request.segments if name not in positions]:
            raise Refusal(422, f'segments: this version has no "{unknown[0]}". {suggest(unknown[0], names)}')
        names = tuple(dict.fromkeys(request.segments))
        chosen = [positions[name] for name in names]
        scores, lowest = scores[:, chosen], None if lowest is None else lowest[chosen]
    if not scores.size:
        return [[] for _ in scores]
    best, scores = ranked_labels(scores, request.top_k, lowest)
    return [
        [{"name": names[index], "score": score} for index, score in zip(indices, row, strict=True) if score >= 0]
        for indices, row in zip(best.tolist(), scores.tolist(), strict=True)
    ]
