"""The names of what replicas count, and what the counts say."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...infra.registry.traffic import Counts

LATENCY_EDGES = (0.00025, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)  # seconds

# Single numbers
ROWS = "rows"
LATENCY_SUM = "latency_sum"
SCORE_SUM = "score_sum"
WITHOUT_FEATURES = "without_features"
SATURATED = "saturated"

# Histograms
LATENCY = "latency"
SCORES = "scores"

# Prefixes
STATUS = "status/"  # and an HTTP status: a single number
FIELD = "field/"  # and a field's name: a histogram of its values
LOOKUPS = "lookups/"  # and a view's name: [found, unknown]


def named(counts: Counts, prefix: str) -> Counts:
    """Return the counts under one prefix, by the rest of their names."""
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
        latencies = counts.get(LATENCY, ())
        return cls(
            requests=sum(statuses.values()),
            errors=sum(count for status, count in statuses.items() if status >= 500),
            median_ms=_quantile_ms(latencies, 0.5),
            p99_ms=_quantile_ms(latencies, 0.99),
        )


def _quantile_ms(histogram: Sequence[float], share: float) -> float | None:
    """Interpolate a quantile of the latency within its bin, as Prometheus does."""
    if not sum(histogram):
        return None
    below = np.cumsum([0, *histogram])
    edges = [0, *LATENCY_EDGES, LATENCY_EDGES[-1]]  # the last bin has no upper edge
    return 1000 * float(np.interp(share * below[-1], below, edges))
