"""A trainer's state in artifact storage, so that a killed run resumes where it was.

This needs no Ray. On Ray Train's workers, `ray_reports.RayCheckpoints` takes its place.
"""

import pickle
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from ..infra.errors import Unreachable
from ..infra.storage import Storage
from .loop import workers
from .loop.fit import Trainer

FILE = "checkpoint-2.pt"  # the number is that of its layout, so that a file of another is not resumed
LARGEST_SHARE = 0.05  # of the training time that saving may take, however large the model


@dataclass
class Checkpoints:
    """Saves and restores one job's state. A job calls `resume` once, and then `offer` whenever it could stop."""

    storage: Storage
    folder: str  # names the data and the settings, so that no other job resumes from it
    _due: float = 0  # when the next save is, on the monotonic clock

    def resume(self, trainer: Trainer) -> None:
        """Restore the trainer from the last checkpoint, if there is one."""
        self._schedule_first(trainer)
        key = f"{self.folder}/{FILE}"
        if key not in self.storage.list(self.folder):
            return
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch) / FILE
            self.storage.get(key, file)
            restore(trainer, file)

    def offer(self, trainer: Trainer) -> None:
        """Save, if it is time to. Every worker has the same state, so the first one's will do."""
        started = time.monotonic()
        if workers.rank() != 0 or started < self._due:
            return
        with tempfile.TemporaryDirectory() as scratch, suppress(Unreachable):  # training need not stop for that
            file = Path(scratch) / FILE
            torch.save(trainer.state(), file)
            self.storage.put(file, f"{self.folder}/{FILE}")
        self._schedule_next(trainer, last_started=started)

    def _schedule_first(self, trainer: Trainer) -> None:
        self._due = time.monotonic() + trainer.settings.checkpoint_seconds

    def _schedule_next(self, trainer: Trainer, *, last_started: float) -> None:
        saving_s = time.monotonic() - last_started
        self._due = last_started + max(trainer.settings.checkpoint_seconds, saving_s / LARGEST_SHARE)


def restore(trainer: Trainer, file: Path) -> None:
    """Restore a trainer from a checkpoint's file. A damaged file costs only the time that it would have saved."""
    try:
        state = torch.load(file, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
        return
    trainer.restore(state)
