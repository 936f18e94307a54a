"""The area under the ROC curve, and DeLong's placement values. Ties count half."""

import numpy as np


def auc(scores: np.ndarray, truth: np.ndarray) -> float | None:
    """None where it is undefined: with one class, or with scores that are not numbers."""
    if truth.all() or not truth.any() or np.isnan(scores).any():
        return None
    return float(share_below(scores[truth], scores[~truth]).mean())


def influence(scores: np.ndarray, truth: np.ndarray) -> tuple[float, np.ndarray]:
    """The AUC, and each row's part in its error: its placement, centred and divided by its class's count."""
    positives, negatives = scores[truth], scores[~truth]
    placements = share_below(positives, negatives)
    area, parts = float(placements.mean()), np.empty(len(scores))
    parts[truth] = (placements - area) / len(positives)
    parts[~truth] = (1 - share_below(negatives, positives) - area) / len(negatives)
    return area, parts


def group_auc(scores: np.ndarray, truth: np.ndarray, groups: np.ndarray) -> float | None:
    """The mean AUC inside each group that has both classes, weighted by its rows. Groups are numbered from 0."""
    _, ranks = np.unique(scores, return_inverse=True)
    keys = groups.astype(np.int64) * len(scores) + ranks  # orders by group, then by score
    negatives, own = np.sort(keys[~truth]), groups[truth].astype(np.int64)
    below = (np.searchsorted(negatives, keys[truth], "left") + np.searchsorted(negatives, keys[truth], "right")) / 2
    rows = np.bincount(groups)
    wins = np.bincount(own, below - np.searchsorted(negatives, own * len(scores)), len(rows))
    positives = np.bincount(own, minlength=len(rows))
    pairs = positives * (rows - positives)
    return float(np.average(wins[pairs > 0] / pairs[pairs > 0], weights=rows[pairs > 0])) if pairs.any() else None


def share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each value, the share of `others` that are below it."""
    others = np.sort(others)
    return (np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")) / (2 * len(others))
