"""The points of the ROC and calibration plots."""

import numpy as np

from .probability import sigmoid
from .scored import Scored

FALSE_RATES = np.linspace(0, 1, 41) ** 2  # denser where the curve bends
LOGIT_STEP = 0.5  # the width of a calibration bin
LARGEST_LOGIT = 12
CALIBRATION_BINS = int(2 * LARGEST_LOGIT / LOGIT_STEP) + 1
FEWEST_ROWS = 50  # in a point of the calibration plot


def curves(scored: Scored) -> dict[str, list[float]]:
    """Compute both plots. The ROC curve is the mean of the labels' curves, and calibration pools all labels."""
    true_rates = []
    rows, predicted, observed = np.zeros((3, CALIBRATION_BINS))
    for logits, truth in scored.each_label():
        if truth.all() or not truth.any() or not np.isfinite(logits).all():
            continue
        true_rates.append(_true_rates(logits, truth))
        bins = ((logits.clip(-LARGEST_LOGIT, LARGEST_LOGIT) + LARGEST_LOGIT) / LOGIT_STEP).astype(int)
        rows += np.bincount(bins, minlength=CALIBRATION_BINS)
        predicted += np.bincount(bins, weights=sigmoid(logits), minlength=CALIBRATION_BINS)
        observed += np.bincount(bins, weights=truth, minlength=CALIBRATION_BINS)
    if not true_rates:
        return {}
    shown = rows >= FEWEST_ROWS
    return {
        "false_rate": FALSE_RATES.tolist(),
        "true_rate": np.mean(true_rates, axis=0).tolist(),
        "predicted": (predicted[shown] / rows[shown]).tolist(),
        "observed": (observed[shown] / rows[shown]).tolist(),
    }


def _true_rates(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Give one label's true positive rate at each of `FALSE_RATES`."""
    negatives = np.sort(logits[~truth])
    positives = np.sort(logits[truth])
    cuts = negatives[np.round((1 - FALSE_RATES) * (len(negatives) - 1)).astype(int)]
    return 1 - np.searchsorted(positives, cuts, "right") / len(positives)
