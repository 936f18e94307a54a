"""How good scores are as probabilities."""

import numpy as np

LARGEST_EXPONENT = 87  # that float32 can take


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Turn log odds into probabilities, several times faster than SciPy's `expit`, which is not vectorized."""
    return 1 / (1 + np.exp(np.minimum(-logits, LARGEST_EXPONENT)))


def log_losses(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Give each row's loss: −log p for a positive, and −log(1 − p) for a negative."""
    against = np.where(truth, -logits, logits).astype(np.float64)
    return np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against)))


def entropy(rate: float) -> float:
    """Give the log loss of always predicting the base rate."""
    return float(-rate * np.log(rate) - (1 - rate) * np.log1p(-rate))
