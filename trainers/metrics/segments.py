"""The metrics of a segment model. Nothing here holds more than a block of the (rows × labels) scores."""

import numba
import numpy as np

from .auc import auc
from .probability import log_losses, sigmoid
from .scored import IN_MEMORY_VALUES, Scored

CUTOFFS = (1, 3, 5)
FEW_BEST = 64


def label_aucs(scored: Scored) -> list[float | None]:
    return [auc(logits, truth) for logits, truth in scored.each_label()]


def segment_metrics(scored: Scored, aucs: list[float | None]) -> dict[str, float | None]:
    """Stratified AUC weights each label's AUC by its positives. Labels with one class are left out of both."""
    defined = [(area, len(rows)) for area, rows in zip(aucs, scored.positives, strict=True) if area is not None]
    areas, positives = np.array(defined).reshape(-1, 2).T
    return {
        "macro_auc": float(areas.mean()) if defined else None,
        "stratified_auc": float(np.average(areas, weights=positives)) if defined else None,
        **_at_cutoffs(scored),
        "logloss": float(np.mean([log_losses(*label).mean() for label in scored.each_label()])),
        "rows": len(scored.kept),
        "labels": len(defined),
        "labels_left_out": len(aucs) - len(defined),
    }


def best_thresholds(scored: Scored) -> list[float]:
    """Per label, the probability from which answering yes gives the best F1. One half, without positives."""
    thresholds = []
    for logits, truth in scored.each_label():
        cuts = np.sort(logits[truth])
        hits = len(cuts) - np.searchsorted(cuts, cuts)
        answered = len(logits) - np.searchsorted(np.sort(logits), cuts)
        thresholds.append(float(sigmoid(cuts[np.argmax(hits / (answered + len(cuts)))])) if len(cuts) else 0.5)
    return thresholds


def top_labels(scores: np.ndarray, k: int) -> np.ndarray:
    """(rows, labels) -> (rows, at most k): the indices of the best labels, best first."""
    if (k := min(k, scores.shape[1])) <= FEW_BEST:
        return _few_best(np.ascontiguousarray(scores, np.float32), k)
    return np.argsort(-scores, axis=1, kind="stable")[:, :k]


@numba.njit(cache=True, nogil=True)
def _few_best(scores: np.ndarray, k: int) -> np.ndarray:
    """By insertion. Most scores are below the floor, and cost one comparison."""
    best, values = np.empty((len(scores), k), np.int64), np.empty(k, np.float32)
    peaks = np.empty(FEW_BEST, np.float32)
    for row in range(len(scores)):
        own, found = scores[row], 0
        floor = _floor(own, k, peaks)
        for label in range(len(own)):
            if not own[label] < floor and (found < k or own[label] > values[k - 1]):
                place, found = min(found, k - 1), found + 1
                while place and own[label] > values[place - 1]:
                    values[place], best[row, place] = values[place - 1], best[row, place - 1]
                    place -= 1
                values[place], best[row, place] = own[label], label
    return best


@numba.njit(cache=True, nogil=True)
def _floor(scores: np.ndarray, k: int, peaks: np.ndarray) -> float:
    """A value that k of the scores reach: the least of the peaks of k groups, which a vectorized pass finds."""
    if len(scores) < len(peaks):
        return -np.inf
    peaks[:] = -np.inf
    for start in range(0, len(scores) - len(peaks) + 1, len(peaks)):
        some = scores[start : start + len(peaks)]
        for lane in range(len(peaks)):
            peaks[lane] = some[lane] if some[lane] > peaks[lane] else peaks[lane]
    floor = np.inf
    for group in range(k):
        peak = -np.inf
        for lane in range(group, len(peaks), k):
            peak = max(peak, peaks[lane])
        floor = min(floor, peak)
    return floor


def ranked_labels(scores: np.ndarray, k: int | None, lowest: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """As `top_labels`, and their scores. One that is below its label's `lowest` comes last, as -1."""
    if lowest is not None:
        scores = np.where(scores >= lowest, scores, -1)
    best = top_labels(scores, k or scores.shape[1])
    return best, np.take_along_axis(scores, best, 1)


def _at_cutoffs(scored: Scored) -> dict[str, float]:
    """Precision and nDCG, as means over all rows. A row without labels scores zero."""
    labels, rows = scored.matrix.shape
    block = max(1, IN_MEMORY_VALUES // 4 // labels)
    best = np.concatenate([top_labels(scored.matrix[:, i : i + block].T, max(CUTOFFS)) for i in range(0, rows, block)])
    true_cells = np.concatenate([positives * labels + label for label, positives in enumerate(scored.positives)])
    hits = np.isin(np.arange(rows)[:, None] * labels + best, true_cells)
    relevant, gain = (np.bincount(true_cells // labels, minlength=rows), 1 / np.log2(np.arange(hits.shape[1]) + 2))
    metrics = {}
    for k in (k for k in CUTOFFS if k <= labels):
        metrics[f"precision_at_{k}"] = float(hits[:, :k].mean())
        metrics[f"ndcg_at_{k}"] = float((hits[:, :k] @ gain[:k] / gain.cumsum()[relevant.clip(1, k) - 1]).mean())
    return metrics
