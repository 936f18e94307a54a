"""The metrics of a click model."""

import numpy as np

from .auc import auc, group_auc
from .probability import entropy, log_losses, sigmoid
from .scored import Scored


def click_metrics(scored: Scored, groups: np.ndarray | None, weights: np.ndarray | None) -> dict[str, float | None]:
    """Row weights count in the metrics of probabilities, and not in those of ranking."""
    logits, truth = scored.label(0)
    weights = weights if weights is not None and weights.any() else None
    loss, rate, predicted = (
        float(np.average(values, weights=weights)) for values in (log_losses(logits, truth), truth, sigmoid(logits))
    )
    metrics = {
        "auc": auc(logits, truth),
        "logloss": loss,
        "normalized_entropy": loss / entropy(rate) if 0 < rate < 1 else None,
        "calibration": predicted / rate if rate else None,
        "rows": len(truth),
        "positives": int(truth.sum()),
    }
    return metrics if groups is None else metrics | {"group_auc": group_auc(logits, truth, groups)}
