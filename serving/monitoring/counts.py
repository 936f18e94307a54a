"""The names of what replicas count, and what the counts say."""

from dataclasses import dataclass

import numpy as np

from ...infra.registry.traffic import Counts

LATENCY_EDGES = (0.00025, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)  # seconds
ROWS, LATENCY, LATENCY_SUM, SCORES, SCORE_SUM = "rows", "latency", "latency_sum", "scores", "score_sum"
WITHOUT_FEATURES, SATURATED = "without_features", "saturated"
STATUS, FIELD, LOOKUPS = "status/", "field/", "lookups/"  # each followed by a name. Lookups are [found, unknown].


def named(counts: Counts, prefix: str) -> Counts:
    return {name.removeprefix(prefix): values for name, values in counts.items() if name.startswith(prefix)}


@dataclass(frozen=True)
class Traffic:
    requests: int
    errors: int  # the server's, not the client's
    median_ms: float | None
    p99_ms: float | None

    @classmethod
    def of(cls, counts: Counts) -> Traffic:
        statuses = {int(status): int(count) for status, (count,) in named(counts, STATUS).items()}
        errors = sum(count for status, count in statuses.items() if status >= 500)
        below = np.cumsum([0, *counts.get(LATENCY, ())])

        def milliseconds(share: float) -> float | None:
            edges = [0, *LATENCY_EDGES, LATENCY_EDGES[-1]]
            return 1000 * float(np.interp(share * below[-1], below, edges)) if below[-1] else None

        return cls(sum(statuses.values()), errors, milliseconds(0.5), milliseconds(0.99))
