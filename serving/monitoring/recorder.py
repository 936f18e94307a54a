"""Keeps a replica's counts and its sample of predictions in memory, and saves them away from any request."""

import random
import time
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from ...infra.registry import Registry, Version
from ...infra.registry.predictions import ENTRY_BYTES, LoggedPrediction, log_predictions
from ...infra.registry.traffic import Counts, add_counts, total
from ..settings import MonitorSettings
from .tally import Tally

BURST = 0.02  # the share of the log's size that may be spent at once. The rest is spent evenly over the log's life.
SAVED_AT_ONCE = 1000
MOST_WAITING = 20_000  # predictions, while the registry does not answer. Beyond this, the oldest are dropped.


def is_logged(request_id: str) -> bool:
    """Tell whether a request's prediction was logged. Its id is then odd, so that no query is needed."""
    return request_id[-1] in "13579bdf"


@dataclass
class _SavedCounts:
    version: Version
    counts: Counts = field(default_factory=dict)


@dataclass(slots=True)
class _Budget:
    """A token bucket of the bytes that one model may still log."""

    bytes_left: float
    as_of: float  # on the monotonic clock


class Recorder:
    def __init__(self, registry: Registry, replicas: int) -> None:
        self._registry = registry
        self._replicas = replicas  # they share each model's log
        self._saved: dict[Tally, _SavedCounts] = {}
        self._budgets: dict[str, _Budget] = {}  # by model
        # Each is a request's id, its version, its time and its scores. A request pays for no more than this tuple.
        self._waiting: deque[tuple[str, Version, float, bytes]] = deque(maxlen=MOST_WAITING)

    def request_id(self, version: Version, scores: np.ndarray, monitor: MonitorSettings | None) -> str:
        """Make a request's id, and log its prediction if the budget allows. Without `monitor`, nothing is logged.

        The choice never depends on the values of the scores, so the sample is not biased.
        """
        will_log = bool(monitor and scores.size and self._spend(version.model, ENTRY_BYTES + scores.nbytes, monitor))
        request_id = f"{random.getrandbits(127) << 1 | will_log:032x}"
        if will_log:
            self._waiting.append((request_id, version, time.time(), scores.tobytes()))
        return request_id

    def save(self, loaded: dict[Tally, Version]) -> None:
        """Write what is new to the registry. What cannot be written is kept for the next call."""
        self._save_counts(loaded)
        while self._waiting:
            self._save_some_predictions()

    def _save_counts(self, loaded: dict[Tally, Version]) -> None:
        for tally, version in loaded.items():
            self._saved.setdefault(tally, _SavedCounts(version))
        for tally, saved in list(self._saved.items()):
            counts = tally.counts()
            if counts != saved.counts:
                add_counts(self._registry, saved.version.model, saved.version.number, _minus(counts, saved.counts))
                saved.counts = counts
            elif tally not in loaded:  # its version was dropped, and its last requests have ended
                del self._saved[tally]

    def _save_some_predictions(self) -> None:
        batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), SAVED_AT_ONCE))]
        entries = [
            LoggedPrediction(request_id, version.model, version.number, datetime.fromtimestamp(at, UTC), scores)
            for request_id, version, at, scores in batch
        ]
        try:
            log_predictions(self._registry, entries)
        except Exception:
            self._waiting.extendleft(reversed(batch))
            raise

    def _spend(self, model: str, cost: int, monitor: MonitorSettings) -> bool:
        """Take some bytes from a model's budget, if any are left. It may go below zero, so any size can be logged."""
        log_bytes = monitor.log_mb * 1e6 / self._replicas
        now = time.monotonic()
        budget = self._budgets.get(model)
        if budget is None:
            budget = self._budgets[model] = _Budget(bytes_left=log_bytes * BURST, as_of=now)
        bytes_per_second = log_bytes * (1 - BURST) / (monitor.window + monitor.delay).total_seconds()
        budget.bytes_left = min(log_bytes * BURST, budget.bytes_left + (now - budget.as_of) * bytes_per_second)
        budget.as_of = now
        if budget.bytes_left <= 0:
            return False
        budget.bytes_left -= cost
        return True


def _minus(counts: Counts, earlier: Counts) -> Counts:
    negated: Counts = {name: [-value for value in values] for name, values in earlier.items()}
    return total([counts, negated])
