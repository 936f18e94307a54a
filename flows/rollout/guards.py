"""What replicas have seen of a challenger in one stage, and whether that stops the rollout."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .settings import RolloutSettings

LATENCY_SLACK_S = 0.005  # a challenger within this of the champion is never called slow
FEWEST_TIMINGS = 10
FEWEST_SCORES = 20


@dataclass(frozen=True)
class Observations:
    requests: int
    live: int
    errors: int
    first_error: str
    comparisons: np.ndarray  # (requests, 5): live, the champion's and the challenger's seconds, and their mean scores

    @classmethod
    def over(cls, trials: Sequence[dict[str, Any]]) -> Observations:
        requests, live, errors = (sum(trial[key] for trial in trials) for key in ("requests", "live", "errors"))
        first_error = next((trial["first_error"] for trial in trials if trial["first_error"]), "")
        comparisons = np.array([row for trial in trials for row in trial["comparisons"]], float).reshape(-1, 5)
        return cls(requests, live, errors, first_error, comparisons)


def failed_guard(seen: Observations, settings: RolloutSettings, expected: float) -> str | None:
    """`expected` is the challenger's mean score over the champion's, on the holdout."""
    if seen.errors > settings.max_error_rate * max(seen.requests, settings.min_requests):
        return f"It failed {seen.errors} of {seen.requests} requests that the champion could answer: {seen.first_error}"
    if len(seen.comparisons) >= FEWEST_TIMINGS:
        old, new = np.median(seen.comparisons[:, 1:3], axis=0)
        if new > max(old * settings.max_latency_ratio, old + LATENCY_SLACK_S):
            return f"It takes {new * 1000:.1f} ms a request, where the champion takes {old * 1000:.1f} ms."
    live = seen.comparisons[seen.comparisons[:, 0] == 1, 3:]
    if len(live) >= FEWEST_SCORES:
        ratio = live[:, 1].sum() / max(live[:, 0].sum(), 1e-30)
        if not 1 / (1 + settings.max_score_shift) <= ratio / expected <= 1 + settings.max_score_shift:
            return f"Its mean score is {ratio:.2f} times the champion's live, and {expected:.2f} times on the holdout."
    return None
