"""The metrics of a segment model. Nothing here holds more than a block of the (rows × labels) scores."""

import numba
import numpy as np

from .auc import auc
from .probability import log_losses, sigmoid
from .scored import IN_MEMORY_VALUES, Scored

CUTOFFS = (1, 3, 5)  # the K of precision and nDCG
FEW_BEST = 64  # up to this many best labels are found without sorting them all


def label_aucs(scored: Scored) -> list[float | None]:
    return [auc(logits, truth) for logits, truth in scored.each_label()]


def segment_metrics(scored: Scored, aucs: list[float | None]) -> dict[str, float | None]:
    """Compute the metrics. Stratified AUC weights each label's AUC by its positives.

    A label with one class has no AUC, and is left out of both means.
    """
    areas = [area for area in aucs if area is not None]
    positives = [len(rows) for area, rows in zip(aucs, scored.positives, strict=True) if area is not None]
    losses = [log_losses(logits, truth).mean() for logits, truth in scored.each_label()]
    return {
        "macro_auc": float(np.mean(areas)) if areas else None,
        "stratified_auc": float(np.average(areas, weights=positives)) if areas else None,
        **_at_cutoffs(scored),
        "logloss": float(np.mean(losses)),
        "rows": len(scored.kept),
        "labels": len(areas),
        "labels_left_out": len(aucs) - len(areas),
    }


def best_thresholds(scored: Scored) -> list[float]:
    """Find each label's probability from which answering yes gives the best F1. Without positives, it is one half."""
    return [_best_threshold(logits, truth) for logits, truth in scored.each_label()]


def top_labels(scores: np.ndarray, k: int) -> np.ndarray:
    """Give the indices of each row's best labels, best first: (rows, labels) -> (rows, at most k)."""
    k = min(k, scores.shape[1])
    if k <= FEW_BEST:
        return _few_best(np.ascontiguousarray(scores, np.float32), k)
    return np.argsort(-scores, axis=1, kind="stable")[:, :k]


def ranked_labels(scores: np.ndarray, k: int | None, lowest: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Give `top_labels` and their scores. A score that is below its label's `lowest` comes last, as -1."""
    if lowest is not None:
        scores = np.where(scores >= lowest, scores, -1)
    best = top_labels(scores, k or scores.shape[1])
    return best, np.take_along_axis(scores, best, 1)


def _best_threshold(logits: np.ndarray, truth: np.ndarray) -> float:
    cuts = np.sort(logits[truth])  # the best cut is at a positive
    if not len(cuts):
        return 0.5
    hits = len(cuts) - np.searchsorted(cuts, cuts)
    answered_yes = len(logits) - np.searchsorted(np.sort(logits), cuts)
    half_f1 = hits / (answered_yes + len(cuts))
    return float(sigmoid(cuts[np.argmax(half_f1)]))


def _at_cutoffs(scored: Scored) -> dict[str, float]:
    """Compute precision and nDCG, as means over all rows. A row without labels scores zero."""
    labels, rows = scored.matrix.shape
    block_rows = max(1, IN_MEMORY_VALUES // 4 // labels)
    blocks = (scored.matrix[:, start : start + block_rows].T for start in range(0, rows, block_rows))
    best = np.concatenate([top_labels(block, max(CUTOFFS)) for block in blocks])  # (rows, places)

    # A cell is a row and a label, numbered as row × labels + label.
    true_cells = np.concatenate([positives * labels + label for label, positives in enumerate(scored.positives)])
    hits = np.isin(np.arange(rows)[:, None] * labels + best, true_cells)  # (rows, places)
    true_labels_per_row = np.bincount(true_cells // labels, minlength=rows)
    gains = 1 / np.log2(np.arange(hits.shape[1]) + 2)  # of a hit in each place

    metrics = {}
    for k in CUTOFFS:
        if k <= labels:
            best_possible = gains.cumsum()[true_labels_per_row.clip(1, k) - 1]
            metrics[f"precision_at_{k}"] = float(hits[:, :k].mean())
            metrics[f"ndcg_at_{k}"] = float((hits[:, :k] @ gains[:k] / best_possible).mean())
    return metrics


@numba.njit(cache=True, nogil=True)
def _few_best(scores: np.ndarray, k: int) -> np.ndarray:
    """Keep each row's best k by insertion. Most scores are below the floor, and cost one comparison."""
    best = np.empty((len(scores), k), np.int64)
    best_scores = np.empty(k, np.float32)
    peaks = np.empty(FEW_BEST, np.float32)
    for row in range(len(scores)):
        row_scores = scores[row]
        floor = _floor(row_scores, k, peaks)
        inserted = 0
        for label in range(len(row_scores)):
            score = row_scores[label]
            if not score < floor and (inserted < k or score > best_scores[k - 1]):  # `not <` lets NaN through
                place = min(inserted, k - 1)
                inserted += 1
                while place and score > best_scores[place - 1]:
                    best_scores[place] = best_scores[place - 1]
                    best[row, place] = best[row, place - 1]
                    place -= 1
                best_scores[place] = score
                best[row, place] = label
    return best


@numba.njit(cache=True, nogil=True)
def _floor(scores: np.ndarray, k: int, peaks: np.ndarray) -> float:
    """Find a value that k of the scores reach: the least of the peaks of k groups, which a vectorized pass finds."""
    if len(scores) < len(peaks):
        return -np.inf
    peaks[:] = -np.inf
    for start in range(0, len(scores) - len(peaks) + 1, len(peaks)):
        chunk = scores[start : start + len(peaks)]
        for lane in range(len(peaks)):
            peaks[lane] = chunk[lane] if chunk[lane] > peaks[lane] else peaks[lane]
    floor = np.inf
    for group in range(k):
        peak = -np.inf
        for lane in range(group, len(peaks), k):
            peak = max(peak, peaks[lane])
        floor = min(floor, peak)
    return floor
