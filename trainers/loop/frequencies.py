"""How often the training rows hold each label and each id."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...features.rows import Examples

CHUNK_ROWS = 1 << 18  # counted at once, since a shard may be larger than memory


@dataclass(frozen=True)
class EpochCounts:
    """What one epoch is expected to meet, once negative rows are sampled."""

    rows: float
    ids: Tensor  # (ids,) the occurrences of each


def count_epoch(examples: Examples, *, ids: int, negative_rate: float, device: torch.device) -> EpochCounts:
    counts = np.zeros(ids)
    for start in range(0, len(examples), CHUNK_ROWS):
        chunk = examples[start : start + CHUNK_ROWS]
        chance_kept = np.where(chunk.labels.lengths() > 0, 1.0, negative_rate)  # (rows,)
        categorical = chunk.rows.categorical
        counts += np.bincount(categorical.ravel(), weights=chance_kept.repeat(categorical.shape[1]), minlength=ids)
        for ragged in chunk.rows.lists:
            counts += np.bincount(ragged.values, weights=chance_kept[ragged.row_of_item()], minlength=ids)
    positives = int(np.count_nonzero(examples.labels.lengths()))
    negatives = len(examples) - positives
    return EpochCounts(
        rows=positives + negatives * negative_rate, ids=torch.tensor(counts, dtype=torch.float32, device=device)
    )


def base_rate_logits(examples: Examples, labels: int) -> Tensor:
    """Give the log odds of each label's weighted, smoothed rate, as (labels,)."""
    row_weights = examples.weights[examples.labels.row_of_item()]
    positives = np.bincount(examples.labels.values, weights=row_weights, minlength=labels)
    rates = (positives + 0.5) / (examples.weights.sum(dtype=np.float64) + 1)
    return torch.tensor(rates).logit(eps=1e-7)
