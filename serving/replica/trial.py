"""What one replica sees of a challenger: how it answers, and how it compares with the champion on the same requests."""

import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from ...infra.registry.replica_state import PairedRequest, TrialState
from ..requests import PredictRequest
from .scorer import Scorer

SHADOW_DUTY = 0.1  # the most of a replica's time that comparisons may take
KEPT_COMPARISONS = 200

_shadow_thread = ThreadPoolExecutor(1, "shadow")


def finite(scores: np.ndarray) -> np.ndarray:
    """Return the scores, or raise if any is NaN or infinite."""
    if not np.isfinite(scores).all():
        raise ValueError("its scores are not numbers")
    return scores


class Trial:
    """Counts a challenger's requests and errors in one stage of its rollout, and times it against the champion."""

    def __init__(self, champion: Scorer, challenger: Scorer) -> None:
        self.champion = champion
        self.challenger = challenger
        self._requests = 0
        self._live_requests = 0
        self._errors = 0
        self._first_error = ""
        self._comparisons: deque[PairedRequest] = deque(maxlen=KEPT_COMPARISONS)
        self._next_comparison_at = 0.0  # on the monotonic clock
        self._queue_places = threading.Semaphore(KEPT_COMPARISONS)

    def count(self, replayed: bool, error: Exception | None = None) -> None:
        """Count a request that the challenger has answered, or has failed on."""
        self._requests += 1
        if not replayed:
            self._live_requests += 1
        if error:
            self._errors += 1
            self._first_error = self._first_error or str(error)

    def sample(self, request: PredictRequest, replayed: bool, counts: bool) -> None:
        """Compare the two versions on an answered request, in the background, if the time for that allows.

        With `counts`, the comparison also counts as one of the challenger's requests, as it does in shadow.
        """
        is_due = replayed or time.monotonic() >= self._next_comparison_at
        if is_due and self._queue_places.acquire(blocking=False):
            self._next_comparison_at = float("inf")  # until this one has ended
            _shadow_thread.submit(self._compare_and_rest, request, replayed, counts)

    def state(self) -> TrialState:
        return TrialState(
            requests=self._requests,
            live=self._live_requests,
            errors=self._errors,
            first_error=self._first_error,
            comparisons=list(self._comparisons.copy()),  # copying is atomic, while the shadow thread may append
        )

    def _compare_and_rest(self, request: PredictRequest, replayed: bool, counts: bool) -> None:
        started = time.monotonic()
        try:
            with suppress(Exception):  # a request that the champion cannot score says nothing of the challenger
                self._compare(request, replayed, counts)
        finally:
            self._next_comparison_at = started + (time.monotonic() - started) / SHADOW_DUTY
            self._queue_places.release()

    def _compare(self, request: PredictRequest, replayed: bool, counts: bool) -> None:
        champion_seconds, champion_mean_score = _time_and_mean_score(self.champion, request)
        try:
            challenger_seconds, challenger_mean_score = _time_and_mean_score(self.challenger, request)
        except Exception as error:
            self.count(replayed, error)
            return
        pair = PairedRequest(
            is_live=not replayed,
            champion_seconds=champion_seconds,
            challenger_seconds=challenger_seconds,
            champion_mean_score=champion_mean_score,
            challenger_mean_score=challenger_mean_score,
        )
        self._comparisons.append(pair)
        if counts:
            self.count(replayed)


def _time_and_mean_score(scorer: Scorer, request: PredictRequest) -> tuple[float, float]:
    started = time.perf_counter()
    (scores,) = scorer.score([(scorer.read(request), len(request.rows))])
    finite(scores)
    return time.perf_counter() - started, scores.mean(dtype=np.float64).item()
