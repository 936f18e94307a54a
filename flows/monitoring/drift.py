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


def stability_index(expected: Sequence[float], found: Sequence[float], requests: int) -> float:
    """Σ (p − q) · ln(p / q), less what it comes to by chance alone. Rows of one request count as one draw."""
    p, q = (np.maximum(np.array(counts) / max(sum(counts), 1), SMALLEST_SHARE) for counts in (expected, found))
    chance = np.count_nonzero(np.maximum(p, q) > SMALLEST_SHARE) * (1 / max(sum(expected), 1) + 1 / requests)
    return max(0.0, float((p - q) @ np.log(p / q) - chance))


def drift_of(manifest: Manifest, counts: Counts) -> tuple[float | None, list[FieldDrift]]:
    """Of the scores, and of each field, worst first. Nothing, until there are enough requests."""
    profile, requests = manifest.profile, int(counts.get(f"{names.STATUS}200", [0])[0])
    if requests < FEWEST_REQUESTS or not sum(profile.scores) or not sum(counts[names.SCORES]):
        return None, []
    fields = []
    for name, found in names.named(counts, names.FIELD).items():
        expected = profile.fields[name]
        missing, unseen = ((expected[i] / sum(expected), found[i] / sum(found)) for i in (MISSING, UNSEEN))
        index = stability_index(expected, found, requests)
        keyed = name not in manifest.shape.numeric
        fields.append(FieldDrift(name=name, index=index, missing=missing, unseen=unseen if keyed else None))
    return stability_index(profile.scores, counts[names.SCORES], requests), sorted(fields, key=lambda f: -f.index)
