"""How far live inputs and scores have moved from a version's holdout."""

from collections.abc import Sequence

import numpy as np

from ...infra.registry.traffic import Counts
from ...serving.monitoring import counts as names
from ...serving.monitoring.health import FieldDrift
from ...trainers.manifest import Manifest
from ...trainers.profile import MISSING, UNSEEN

FEWEST_REQUESTS = 200
SMALLEST_SHARE = 1e-3  # an empty bin would make the index infinite


def stability_index(expected: Sequence[float], live: Sequence[float], requests: int) -> float:
    """Compute the population stability index of two histograms, less what it comes to by chance alone.

    The index is Σ (p − q) · ln(p / q), over the bins' shares. The rows of one request count as one draw.
    """
    p = _shares(expected)
    q = _shares(live)
    used_bins = np.count_nonzero(np.maximum(p, q) > SMALLEST_SHARE)
    by_chance = used_bins * (1 / max(sum(expected), 1) + 1 / requests)
    return max(0.0, float((p - q) @ np.log(p / q) - by_chance))


def drift_of(manifest: Manifest, counts: Counts) -> tuple[float | None, list[FieldDrift]]:
    """Return the drift of the scores, and that of each field, worst first. Too few requests give neither."""
    profile = manifest.profile
    requests = int(counts.get(f"{names.STATUS}200", [0])[0])
    if requests < FEWEST_REQUESTS or not sum(profile.scores) or not sum(counts[names.SCORES]):
        return None, []
    fields = []
    for name, live in names.named(counts, names.FIELD).items():
        expected = profile.fields[name]
        is_numeric = name in manifest.recipe.fields.numeric
        drift = FieldDrift(
            name=name,
            index=stability_index(expected, live, requests),
            missing=(expected[MISSING] / sum(expected), live[MISSING] / sum(live)),
            unseen=None if is_numeric else (expected[UNSEEN] / sum(expected), live[UNSEEN] / sum(live)),
        )
        fields.append(drift)
    fields.sort(key=lambda field: field.index, reverse=True)
    return stability_index(profile.scores, counts[names.SCORES], requests), fields


def _shares(histogram: Sequence[float]) -> np.ndarray:
    return np.maximum(np.array(histogram) / max(sum(histogram), 1), SMALLEST_SHARE)
