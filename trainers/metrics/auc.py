"""The area under the ROC curve, and DeLong's placement values. Ties count half."""

import numpy as np


def auc(scores: np.ndarray, truth: np.ndarray) -> float | None:
    """Compute the AUC. It is undefined, and None, with one class or with scores that are not numbers."""
    if truth.all() or not truth.any() or np.isnan(scores).any():
        return None
    return float(share_below(scores[truth], scores[~truth]).mean())


def influence(scores: np.ndarray, truth: np.ndarray) -> tuple[float, np.ndarray]:
    """Give the AUC, and each row's part in its error: its placement, centred and divided by its class's count."""
    positives = scores[truth]
    negatives = scores[~truth]
    placements = share_below(positives, negatives)
    area = float(placements.mean())
    parts = np.empty(len(scores))
    parts[truth] = (placements - area) / len(positives)
    parts[~truth] = (1 - share_below(negatives, positives) - area) / len(negatives)
    return area, parts


def group_auc(scores: np.ndarray, truth: np.ndarray, groups: np.ndarray) -> float | None:
    """Average the AUC inside each group that has both classes, weighted by its rows. Groups are numbered from 0."""
    # One key orders the rows by group and then by score, so that one search serves all groups.
    _, ranks = np.unique(scores, return_inverse=True)
    group_starts = groups.astype(np.int64) * len(scores)
    keys = group_starts + ranks
    negatives = np.sort(keys[~truth])
    negatives_in_earlier_groups = np.searchsorted(negatives, group_starts[truth])
    negatives_beaten = _count_below(keys[truth], negatives) - negatives_in_earlier_groups  # by each positive

    rows = np.bincount(groups)  # this and the next three are per group
    wins = np.bincount(groups[truth], weights=negatives_beaten, minlength=len(rows))
    positives = np.bincount(groups[truth], minlength=len(rows))
    pairs = positives * (rows - positives)
    has_both = pairs > 0
    if not has_both.any():
        return None
    return float(np.average(wins[has_both] / pairs[has_both], weights=rows[has_both]))


def share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Give, for each value, the share of `others` that are below it."""
    return _count_below(values, np.sort(others)) / len(others)


def _count_below(values: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    return (np.searchsorted(ascending, values, "left") + np.searchsorted(ascending, values, "right")) / 2
