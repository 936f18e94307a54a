"""Before any traffic: serving must give the scores that training saw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from ...features.encoding.frames import rows_of
from ...features.sources.columns import with_constants
from ...serving.requests import MAX_SCORES
from ...trainers.bundle import Bundle
from .replay import Replayer, Stopped, request_rows

SCORE_TOLERANCE = 1e-4
MOST_COMPARED_SCORES = MAX_SCORES // 10  # well within what one request may ask for


def check_scores(
    replayer: Replayer, number: int, bundle: Bundle, sample: pl.DataFrame, requests: Sequence[dict[str, Any]]
) -> None:
    """Stop the rollout unless raw `requests` score like `sample`, which has the same rows as training sees them.

    The requests carry their own feature values, so this tests the way from a raw row to its score, and not the store.
    """
    recipe = bundle.manifest.recipe
    most_rows = max(1, MOST_COMPARED_SCORES // len(bundle.manifest.labels))
    sample = with_constants(sample.head(most_rows), recipe.table)
    offline = bundle.probabilities(bundle.encode(rows_of(sample, bundle.fields)))  # (rows, labels)

    features = [name for view in recipe.views.values() for name in view.names]
    rows = [_under_old_names(request, recipe.derivation.rename) for request in requests[: len(sample)]]
    if features:
        rows = [row | values for row, values in zip(rows, request_rows(sample.select(features)), strict=True)]
    online = replayer.scores(rows, number, bundle.manifest)

    gap = np.abs(online - offline).max()
    if not gap <= SCORE_TOLERANCE:  # written this way round so that NaN fails
        raise Stopped(f"Its scores over HTTP differ from its offline scores by up to {gap:.2g}.")


def _under_old_names(row: dict[str, Any], rename: dict[str, str]) -> dict[str, Any]:
    """Undo the recipe's `rename`, so that the replica has to apply it as it does for a client."""
    old_names = {new: old for old, new in rename.items() if old not in row}
    return {old_names.get(name, name): value for name, value in row.items()}
