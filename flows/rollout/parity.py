"""Before any traffic: serving must give the scores that training saw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from ...features.encoding.frames import rows_of
from ...features.sources.columns import with_constants
from ...serving.requests import MAX_SCORES
from ...trainers.bundle import Bundle
from ...trainers.metrics.probability import sigmoid
from .replay import Replayer, Stopped, request_rows

SCORE_TOLERANCE = 1e-4


def check_scores(
    replayer: Replayer, number: int, bundle: Bundle, sample: pl.DataFrame, requests: Sequence[dict[str, Any]]
) -> None:
    """Hold the scores of raw `requests` to those of `sample`, which has the same rows as training sees them.

    The requests carry their own feature values, so this tests the way from a raw row to its score, and not the store.
    """
    labels, recipe = bundle.manifest.labels, bundle.manifest.recipe
    sample = with_constants(sample.head(max(1, MAX_SCORES // 10 // len(labels))), recipe.table)
    offline = sigmoid(np.concatenate(list(bundle.logits(rows_of(sample, bundle.fields)))))
    features = [name for view in recipe.views.values() for name in view.names]
    rows = [_under_old_names(request, recipe.derivation.rename) for request in requests[: len(sample)]]
    if features:
        rows = [row | values for row, values in zip(rows, request_rows(sample.select(features)), strict=True)]
    gap = np.abs(replayer.scores(rows, number, labels) - offline).max()
    if not gap <= SCORE_TOLERANCE:
        raise Stopped(f"Its scores over HTTP differ from its offline scores by up to {gap:.2g}.")


def _under_old_names(row: dict[str, Any], rename: dict[str, str]) -> dict[str, Any]:
    old_names = {new: old for old, new in rename.items() if old not in row}
    return {old_names.get(name, name): value for name, value in row.items()}
