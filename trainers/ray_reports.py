"""What a worker tells Ray Train: the figures of its last epoch, and its checkpoints."""

import math
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import ray.train
import torch
from ray.train.collective import broadcast_from_rank_zero

from ..infra.ray_node import TRAIN_POLL_S
from .checkpoints import FILE, Checkpoints, restore
from .loop.fit import Epoch, Trainer

# `ray.train.report` blocks until Ray has collected the report before it, and an epoch can take milliseconds. So
# reports keep these gaps. A checkpoint's is the shorter, or a stream of epochs could keep it waiting.
GAP_BEFORE_CHECKPOINT_S = 1.2 * TRAIN_POLL_S
GAP_BEFORE_EPOCH_S = 2 * TRAIN_POLL_S


class Reporter:
    """Makes one worker's calls of `ray.train.report`. Each is a barrier, so all workers must report together."""

    def __init__(self) -> None:
        self._last_epoch: dict[str, Any] = {}
        self._reported_at = -math.inf  # on the monotonic clock

    @property
    def seconds_since_report(self) -> float:
        return time.monotonic() - self._reported_at

    def epoch_ended(self, epoch: Epoch) -> None:
        """Report an epoch, unless the last report was only a moment ago."""
        self._last_epoch = asdict(epoch)
        if _as_first_worker_decides(self.seconds_since_report >= GAP_BEFORE_EPOCH_S):
            self.report()

    def report(self, checkpoint: ray.train.Checkpoint | None = None) -> None:
        ray.train.report(self._last_epoch, checkpoint=checkpoint)
        self._reported_at = time.monotonic()


class RayCheckpoints(Checkpoints):
    """Leaves a job's checkpoints to Ray Train, which stores them and hands the last one to a worker that restarts."""

    def __init__(self, checkpoints: Checkpoints, reporter: Reporter) -> None:
        super().__init__(storage=checkpoints.storage, folder=checkpoints.folder)
        self._reporter = reporter

    def resume(self, trainer: Trainer) -> None:
        self._schedule_first(trainer)
        if checkpoint := ray.train.get_checkpoint():
            with checkpoint.as_directory() as folder:
                restore(trainer, Path(folder) / FILE)

    def offer(self, trainer: Trainer) -> None:
        started = time.monotonic()
        is_due = started >= self._due and self._reporter.seconds_since_report >= GAP_BEFORE_CHECKPOINT_S
        if not _as_first_worker_decides(is_due):
            return
        if ray.train.get_context().get_world_rank() != 0:
            self._reporter.report()
            return
        with tempfile.TemporaryDirectory() as scratch:
            torch.save(trainer.state(), Path(scratch) / FILE)
            self._reporter.report(ray.train.Checkpoint.from_directory(scratch))
        self._schedule_next(trainer, last_started=started)


def _as_first_worker_decides(decision: bool) -> bool:
    """Give every worker the first one's decision. Their clocks alone would not agree."""
    if ray.train.get_context().get_world_size() == 1:
        return decision
    return broadcast_from_rank_zero(decision)
