"""What one replica sees of a challenger: how it answers, and how it compares with the champion on the same requests."""

import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..requests import PredictRequest
from .scorer import Scorer

SHADOW_DUTY = 0.1  # the most of a replica's time that comparisons may take
KEPT_COMPARISONS = 200

_shadow = ThreadPoolExecutor(1, "shadow")


def finite(scores: np.ndarray) -> np.ndarray:
    if not np.isfinite(scores).all():
        raise ValueError("its scores are not numbers")
    return scores


class Trial:
    """Counts are for one stage of a rollout. Those named `live` leave replays out."""

    def __init__(self, champion: Scorer, challenger: Scorer) -> None:
        self.champion, self.challenger = champion, challenger
        self.requests = self.live = self.errors = 0
        self.first_error = ""
        # Per request: whether it was live, then each version's seconds, then each version's mean score.
        self.comparisons: deque[tuple[bool, float, float, float, float]] = deque(maxlen=KEPT_COMPARISONS)
        self._free_at, self._slots = 0.0, threading.Semaphore(KEPT_COMPARISONS)

    def count(self, replayed: bool, error: Exception | None = None) -> None:
        self.requests += 1
        self.live += not replayed
        if error:
            self.errors += 1
            self.first_error = self.first_error or str(error)

    def sample(self, request: PredictRequest, replayed: bool, counts: bool) -> None:
        """Compare the two on a request that has been answered, in the background, unless that would take too much."""
        if (replayed or time.monotonic() >= self._free_at) and self._slots.acquire(blocking=False):
            self._free_at = float("inf")
            _shadow.submit(self._compare, request, replayed, counts)

    def state(self) -> dict[str, Any]:
        counts = {"requests": self.requests, "live": self.live, "errors": self.errors}
        return counts | {"first_error": self.first_error, "comparisons": list(self.comparisons.copy())}

    def _compare(self, request: PredictRequest, replayed: bool, counts: bool) -> None:
        started, results = time.monotonic(), []
        try:
            for scorer in (self.champion, self.challenger):
                before = time.perf_counter()
                scores = finite(scorer.score([(scorer.read(request), len(request.rows))])[0])
                results.append((time.perf_counter() - before, scores.mean(dtype=np.float64).item()))
        except Exception as error:
            if results:  # what the champion cannot score either says nothing of the challenger
                self.count(replayed, error)
        else:
            (old_seconds, old_score), (new_seconds, new_score) = results
            self.comparisons.append((not replayed, old_seconds, new_seconds, old_score, new_score))
            if counts:
                self.count(replayed)
        finally:
            self._free_at = started + (time.monotonic() - started) / SHADOW_DUTY
            self._slots.release()
