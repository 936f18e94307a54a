"""What one replica has counted for one version. Counts only grow, so the thread that saves them takes no lock."""

from bisect import bisect_left
from collections import Counter

from ...infra.registry.traffic import Counts
from ...trainers.bundle import Bundle
from ...trainers.profile import Spread
from . import counts as names


class Tally:
    def __init__(self, bundle: Bundle) -> None:
        self.spread = Spread(bundle.manifest.profile.edges, bundle.encoder)
        self.lookups = {view: [0, 0] for view in bundle.manifest.recipe.views}  # [found, unknown]
        self.rows = 0
        self.without_features = 0  # requests that were scored while the feature store did not answer
        self.saturated = 0  # requests that found their replica over half full
        self._fields = bundle.fields.names
        self._statuses = Counter[int]()
        self._latency = [0] * (len(names.LATENCY_EDGES) + 1)
        self._seconds = 0.0

    def answered(self, rows: int, seconds: float) -> None:
        self._statuses[200] += 1
        self._latency[bisect_left(names.LATENCY_EDGES, seconds)] += 1
        self._seconds += seconds
        self.rows += rows

    def refused(self, status: int) -> None:
        self._statuses[status] += 1

    def counts(self) -> Counts:
        """Return a copy of all the counts so far. A request may add a status meanwhile, so those are listed first."""
        return {
            names.ROWS: [self.rows],
            names.WITHOUT_FEATURES: [self.without_features],
            names.SATURATED: [self.saturated],
            names.LATENCY: [*self._latency],
            names.LATENCY_SUM: [self._seconds],
            names.SCORES: self.spread.scores.tolist(),
            names.SCORE_SUM: self.spread.score_sum.tolist(),
            **{f"{names.STATUS}{status}": [count] for status, count in list(self._statuses.items())},
            **{names.LOOKUPS + view: [*counts] for view, counts in self.lookups.items()},
            **{names.FIELD + name: bins for name, bins in zip(self._fields, self.spread.fields.tolist(), strict=True)},
        }
