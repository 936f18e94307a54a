"""Keeps a replica's counts and its sample of predictions in memory, and saves them away from any request."""

import random
import time
from collections import deque
from datetime import UTC, datetime

import numpy as np

from ...infra.registry import Registry, Version
from ...infra.registry.predictions import ENTRY_BYTES, LoggedPrediction, log_predictions
from ...infra.registry.traffic import Counts, add_counts, total
from ..settings import MonitorSettings
from .tally import Tally

BURST = 0.02  # of the log's size, which may be spent at once. The rest is spent evenly over the log's life.
SAVED_AT_ONCE = 1000
MOST_WAITING = 20_000  # while the registry does not answer. Beyond this, the oldest are dropped.


def is_logged(request_id: str) -> bool:
    """The id says so itself, so feedback on any other request is dropped without a query."""
    return request_id[-1] in "13579bdf"


class Recorder:
    def __init__(self, registry: Registry, replicas: int) -> None:
        self._registry, self._replicas = registry, replicas
        self._tallies: dict[Tally, tuple[Version, Counts]] = {}  # with what has been saved of each
        self._budgets: dict[str, tuple[float, float]] = {}  # by model: bytes left to spend, and as of when
        self._waiting: deque[tuple[str, Version, float, bytes]] = deque(maxlen=MOST_WAITING)

    def request_id(self, version: Version, scores: np.ndarray, monitor: MonitorSettings | None) -> str:
        """A new id. The prediction is logged under it if the budget allows, which never depends on the scores."""
        logged = bool(monitor and scores.size and self._afford(version.model, ENTRY_BYTES + scores.nbytes, monitor))
        request_id = f"{random.getrandbits(127) << 1 | logged:032x}"
        if logged:
            self._waiting.append((request_id, version, time.time(), scores.tobytes()))
        return request_id

    def save(self, loaded: dict[Tally, Version]) -> None:
        for tally, version in loaded.items():
            self._tallies.setdefault(tally, (version, {}))
        for tally, (version, saved) in list(self._tallies.items()):
            if (counts := tally.counts()) != saved:
                taken: Counts = {name: [-value for value in values] for name, values in saved.items()}
                add_counts(self._registry, version.model, version.number, total([counts, taken]))
                self._tallies[tally] = version, counts
            elif tally not in loaded:
                del self._tallies[tally]
        while some := [self._waiting.popleft() for _ in range(min(len(self._waiting), SAVED_AT_ONCE))]:
            entries = [
                LoggedPrediction(i, v.model, v.number, datetime.fromtimestamp(at, UTC), s) for i, v, at, s in some
            ]
            try:
                log_predictions(self._registry, entries)
            except Exception:
                self._waiting.extendleft(reversed(some))
                raise

    def _afford(self, model: str, cost: int, monitor: MonitorSettings) -> bool:
        size, now = monitor.log_mb * 1e6 / self._replicas, time.monotonic()
        left, then = self._budgets.get(model, (size * BURST, now))
        earned = (now - then) * size * (1 - BURST) / (monitor.window + monitor.delay).total_seconds()
        left = min(size * BURST, left + earned)
        self._budgets[model] = left - cost * (left > 0), now
        return left > 0
