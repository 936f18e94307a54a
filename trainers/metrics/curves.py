"""The points of the ROC and calibration plots."""

import numpy as np

from .probability import sigmoid
from .scored import Scored

FALSE_RATES = np.linspace(0, 1, 41) ** 2  # denser where the curve bends
LOGIT_STEP, LOGIT_REACH = 0.5, 12
FEWEST_ROWS = 50  # in a point of the calibration plot


def curves(scored: Scored) -> dict[str, list[float]]:
    """The ROC curve is the mean of the labels' curves. Calibration pools all labels."""
    true_rates, bins = [], int(2 * LOGIT_REACH / LOGIT_STEP) + 1
    rows, predicted, observed = np.zeros((3, bins))
    for logits, truth in scored.each_label():
        if truth.any() and not truth.all() and np.isfinite(logits).all():
            negatives = np.sort(logits[~truth])
            cuts = negatives[np.round((1 - FALSE_RATES) * (len(negatives) - 1)).astype(int)]
            true_rates.append(1 - np.searchsorted(np.sort(logits[truth]), cuts, "right") / truth.sum())
            place = ((logits.clip(-LOGIT_REACH, LOGIT_REACH) + LOGIT_REACH) / LOGIT_STEP).astype(int)
            for total, weights in ((rows, None), (predicted, sigmoid(logits)), (observed, truth)):
                total += np.bincount(place, weights, bins)
    if not true_rates:
        return {}
    shown = rows >= FEWEST_ROWS
    return {
        "false_rate": FALSE_RATES.tolist(),
        "true_rate": np.mean(true_rates, axis=0).tolist(),
        "predicted": (predicted[shown] / rows[shown]).tolist(),
        "observed": (observed[shown] / rows[shown]).tolist(),
    }
