"""A trainer's state in artifact storage, so that a killed worker or run resumes where it was."""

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
LARGEST_SHARE = 0.05  # of the time, however large the model


@dataclass
class Checkpoints:
    storage: Storage
    folder: str  # names the data and the settings, so that no other job resumes from it
    _due: float = 0

    def resume(self, trainer: Trainer) -> None:
        self._due = time.monotonic() + trainer.settings.checkpoint_seconds
        if (key := f"{self.folder}/{FILE}") in self.storage.list(self.folder):
            with tempfile.TemporaryDirectory() as scratch:
                self.storage.get(key, file := Path(scratch) / FILE)
                try:
                    state = torch.load(file, "cpu", weights_only=True)
                except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
                    return  # a damaged one costs only the time that it would have saved
            trainer.restore(state)

    def offer(self, trainer: Trainer) -> None:
        """Save, if it is time to. Every worker has the same state, so the first one's will do."""
        if workers.rank() == 0 and (started := time.monotonic()) >= self._due:
            with tempfile.TemporaryDirectory() as scratch, suppress(Unreachable):  # training need not stop for that
                torch.save(trainer.state(), file := Path(scratch) / FILE)
                self.storage.put(file, f"{self.folder}/{FILE}")
            self._due = started + max(trainer.settings.checkpoint_seconds, (time.monotonic() - started) / LARGEST_SHARE)
