"""Batches of tensors from a shard, a bounded window of rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...features.rows import Examples
from ...infra.threads import prefetch
from ..models.inputs import Inputs

WINDOW_VALUES = 1 << 24  # inputs and labels held at once
BLOCKS_PER_WINDOW = 1024
MOST_TARGET_BYTES = 1 << 30  # of a resident shard, since they are built in the host's memory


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
        size = self._window()
        starts = range(0, len(self.examples), size)
        return self._fed(slice(start + self.rank, start + size, self.workers) for start in starts)

    def shuffled(self, random: np.random.Generator, negative_rate: float = 1.0) -> Iterator[Batch]:
        return self._fed(self._drawn(random, negative_rate))

    def _drawn(self, random: np.random.Generator, negative_rate: float) -> Iterator[np.ndarray]:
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
            yield rows[: len(rows) // self.workers * self.workers][self.rank :: self.workers]

    def _window(self) -> int:
        rows = self.examples.rows
        items = sum(len(ragged.values) for ragged in rows.lists) // max(len(rows), 1)
        width = rows.numeric.shape[1] + rows.categorical.shape[1] + items + self.labels
        return max(self.batch_size, WINDOW_VALUES // width)

    def _fed(self, windows: Iterator[np.ndarray | slice]) -> Iterator[Batch]:
        """A GPU would idle while the next window is drawn and gathered, so there a thread does that ahead of time."""
        early = iter if self.device.type == "cpu" else prefetch  # on no tensor: a CUDA call would end a capture
        if (whole := self._resident) is None:
            tensors = map(self._tensors, early(self.examples[rows] for rows in windows))
        else:
            indices = (r if isinstance(r, slice) else self._uploaded(r) for r in early(windows))
            tensors = (
                Batch(Inputs(whole.inputs.numeric[i], whole.inputs.ids[i]), *(t[i] for t in whole[1:])) for i in indices
            )
        size = -(-self.batch_size // self.workers)
        for inputs, targets, weights in tensors:
            for start in range(0, len(targets), size):
                yield Batch(
                    inputs.between(start, start + size), targets[start : start + size], weights[start : start + size]
                )

    @cached_property
    def _resident(self) -> Batch | None:
        """The whole shard on the device, if it has no lists and fits."""
        rows = self.examples.rows
        size = len(rows) * (4 * rows.numeric.shape[1] + 12 * rows.categorical.shape[1] + 4 * self.labels + 4)
        fits = size < room_on(self.device) and 4 * len(rows) * self.labels < MOST_TARGET_BYTES
        return self._tensors(self.examples) if fits and not rows.lists else None

    def _uploaded(self, rows: np.ndarray) -> Tensor:
        """A copy from ordinary memory would wait for all steps that are queued, and then leave the GPU idle."""
        indices = torch.from_numpy(rows)
        return indices if self.device.type == "cpu" else indices.pin_memory().to(self.device, non_blocking=True)

    def _tensors(self, window: Examples) -> Batch:
        targets = torch.as_tensor(window.targets(self.labels), device=self.device)
        weights = torch.as_tensor(window.weights, device=self.device).unsqueeze(1)
        return Batch(Inputs.of(window.rows, self.device), targets, weights)


def room_on(device: torch.device) -> int:
    """In bytes. A CPU needs no copy of a shard that is mapped already."""
    return torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else 0
