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

Window = np.ndarray | slice  # the rows of the shard that are gathered at once


class Batch(NamedTuple):
    inputs: Inputs
    targets: Tensor  # (batch, labels)
    weights: Tensor  # (batch, 1)

    def between(self, start: int, stop: int) -> "Batch":
        return Batch(self.inputs.between(start, stop), self.targets[start:stop], self.weights[start:stop])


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
        size = self._window_rows()
        starts = range(0, len(self.examples), size)
        return self._batches(slice(start + self.rank, start + size, self.workers) for start in starts)

    def shuffled(self, random: np.random.Generator, negative_rate: float = 1.0) -> Iterator[Batch]:
        """Yield one epoch, with every positive row and the share `negative_rate` of the others."""
        return self._batches(self._shuffled_windows(random, negative_rate))

    def _shuffled_windows(self, random: np.random.Generator, negative_rate: float) -> Iterator[np.ndarray]:
        """Yield this worker's row numbers in each window.

        A window is random blocks of the shard, shuffled, so that a shard larger than memory is read in runs.
        """
        count = len(self.examples)
        block_rows = max(1, self._window_rows() // BLOCKS_PER_WINDOW)
        block_starts = random.permutation(np.arange(0, count, block_rows))
        label_offsets = self.examples.labels.offsets
        left_over = np.zeros(0, np.int64)
        for first in range(0, len(block_starts), BLOCKS_PER_WINDOW):
            end = first + BLOCKS_PER_WINDOW
            rows = (block_starts[first:end, None] + np.arange(block_rows)).ravel()
            rows = rows[rows < count]
            if negative_rate < 1:
                is_positive = label_offsets[rows + 1] > label_offsets[rows]
                rows = rows[is_positive | (random.random(len(rows)) < negative_rate)]
            rows = random.permutation(np.concatenate([left_over, rows]))
            if end < len(block_starts):  # only the epoch's last batch may be short
                in_full_batches = len(rows) - len(rows) % self.batch_size
                rows, left_over = np.split(rows, [in_full_batches])
            in_equal_shares = len(rows) - len(rows) % self.workers
            yield rows[self.rank : in_equal_shares : self.workers]

    def _window_rows(self) -> int:
        rows = self.examples.rows
        items_per_row = sum(len(ragged.values) for ragged in rows.lists) // max(len(rows), 1)
        values_per_row = rows.numeric.shape[1] + rows.categorical.shape[1] + items_per_row + self.labels
        return max(self.batch_size, WINDOW_VALUES // values_per_row)

    def _batches(self, windows: Iterator[Window]) -> Iterator[Batch]:
        worker_batch_size = -(-self.batch_size // self.workers)  # rounded up
        for window in self._on_device(windows):
            for start in range(0, len(window.targets), worker_batch_size):
                yield window.between(start, start + worker_batch_size)

    def _on_device(self, windows: Iterator[Window]) -> Iterator[Batch]:
        """Gather each window's rows, as one large batch on the device."""
        # A GPU would idle while the next window is drawn and gathered, so there a thread does that ahead of time. That
        # thread handles no tensor, because a CUDA call from it would end a capture.
        ahead_of_time = iter if self.device.type == "cpu" else prefetch
        shard = self._resident
        if shard is None:
            for examples in ahead_of_time(self.examples[rows] for rows in windows):
                yield self._tensors(examples)
            return
        for window in ahead_of_time(windows):
            rows = window if isinstance(window, slice) else self._uploaded(window)
            inputs = Inputs(shard.inputs.numeric[rows], shard.inputs.ids[rows])
            yield Batch(inputs, shard.targets[rows], shard.weights[rows])

    @cached_property
    def _resident(self) -> Batch | None:
        """The whole shard on the device, if it has no lists and fits."""
        rows = self.examples.rows
        target_bytes = 4 * self.labels
        id_bytes = 12 * rows.categorical.shape[1]  # each is there as int32, and then as int64
        row_bytes = 4 * rows.numeric.shape[1] + id_bytes + target_bytes + 4  # the last is its weight
        fits = len(rows) * row_bytes < room_on(self.device) and len(rows) * target_bytes < MOST_TARGET_BYTES
        return self._tensors(self.examples) if fits and not rows.lists else None

    def _uploaded(self, rows: np.ndarray) -> Tensor:
        indices = torch.from_numpy(rows)
        if self.device.type == "cpu":
            return indices
        # A copy from ordinary memory would wait for all steps that are queued, and then leave the GPU idle.
        return indices.pin_memory().to(self.device, non_blocking=True)

    def _tensors(self, examples: Examples) -> Batch:
        targets = torch.as_tensor(examples.targets(self.labels), device=self.device)
        weights = torch.as_tensor(examples.weights, device=self.device).unsqueeze(1)
        return Batch(Inputs.of(examples.rows, self.device), targets, weights)


def room_on(device: torch.device) -> int:
    """Say how many bytes a shard may take on a device. A CPU needs no copy of a shard that is mapped already."""
    if device.type != "cuda":
        return 0
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return free_bytes // 2
