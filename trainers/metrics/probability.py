"""How good scores are as probabilities."""

import numpy as np


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def log_losses(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Per row: −log p for a positive, and −log(1 − p) for a negative."""
    return np.logaddexp(0, np.where(truth, -logits, logits).astype(np.float64))


def entropy(rate: float) -> float:
    """The log loss of always predicting the base rate."""
    return float(-rate * np.log(rate) - (1 - rate) * np.log1p(-rate))
