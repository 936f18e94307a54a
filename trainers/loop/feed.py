"""Batches of tensors from a shard, a bounded window of rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...features.rows import Examples
from ..models.inputs import Inputs

WINDOW_VALUES = 1 << 24  # inputs and labels held at once
BLOCKS_PER_WINDOW = 1024


class Batch(NamedTuple):
    inputs: Inputs
    targets: Tensor  # (batch, labels)
    weights: Tensor  # (batch, 1)


@dataclass(frozen=True)
class Feed:
    """Every worker draws the same order, and takes an equal share of it."""

    examples: Examples
    labels: int
    batch_size: int  # over all workers
    device: torch.device
    rank: int = 0
    workers: int = 1

    def in_order(self) -> Iterator[Batch]:
        for start in range(0, len(self.examples), window := self._window()):
            yield from self._batches(self.examples[start + self.rank : start + window : self.workers])

    def shuffled(self, random: np.random.Generator, negative_rate: float = 1.0) -> Iterator[Batch]:
        """Each window is random blocks of the shard, shuffled, so that a shard larger than memory is read in runs."""
        count, block = len(self.examples), max(1, self._window() // BLOCKS_PER_WINDOW)
        starts = random.permutation(np.arange(0, count, block))
        offsets, left_over = self.examples.labels.offsets, np.zeros(0, np.int64)
        for first in range(0, len(starts), BLOCKS_PER_WINDOW):
            rows = (starts[first : first + BLOCKS_PER_WINDOW, None] + np.arange(block)).ravel()
            rows = rows[rows < count]
            if negative_rate < 1:
                rows = rows[(offsets[rows + 1] > offsets[rows]) | (random.random(len(rows)) < negative_rate)]
            rows = random.permutation(np.concatenate([left_over, rows]))
            if first + BLOCKS_PER_WINDOW < len(starts):  # only the epoch's last batch may be short
                rows, left_over = np.split(rows, [len(rows) // self.batch_size * self.batch_size])
            yield from self._batches(
                self.examples[rows[: len(rows) // self.workers * self.workers][self.rank :: self.workers]]
            )

    def _window(self) -> int:
        rows = self.examples.rows
        items = sum(len(ragged.values) for ragged in rows.lists) // max(len(rows), 1)
        width = rows.numeric.shape[1] + rows.categorical.shape[1] + items + self.labels
        return max(self.batch_size, WINDOW_VALUES // width)

    def _batches(self, window: Examples) -> Iterator[Batch]:
        inputs = Inputs.of(window.rows, self.device)
        targets = torch.as_tensor(window.targets(self.labels), device=self.device)
        weights = torch.as_tensor(window.weights, device=self.device).unsqueeze(1)
        size = -(-self.batch_size // self.workers)
        for start in range(0, len(window), size):
            yield Batch(
                inputs.between(start, start + size), targets[start : start + size], weights[start : start + size]
            )
