"""The metrics of a click model."""

import numpy as np

from .auc import auc, group_auc
from .probability import entropy, log_losses, sigmoid
from .scored import Scored


def click_metrics(scored: Scored, groups: np.ndarray | None, weights: np.ndarray | None) -> dict[str, float | None]:
    """Compute the metrics. Row weights count in those of probabilities, and not in those of ranking."""
    logits, truth = scored.label(0)
    if weights is not None and not weights.any():
        weights = None
    loss = float(np.average(log_losses(logits, truth), weights=weights))
    true_rate = float(np.average(truth, weights=weights))
    predicted_rate = float(np.average(sigmoid(logits), weights=weights))
    metrics = {
        "auc": auc(logits, truth),
        "logloss": loss,
        "normalized_entropy": loss / entropy(true_rate) if 0 < true_rate < 1 else None,
        "calibration": predicted_rate / true_rate if true_rate else None,
        "rows": len(truth),
        "positives": int(truth.sum()),
    }
    if groups is not None:
        metrics["group_auc"] = group_auc(logits, truth, groups)
    return metrics
