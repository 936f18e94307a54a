"""Before any traffic: serving must give the scores that training saw."""

import numpy as np
import polars as pl

from ...features.encoding.frames import rows_of
from ...features.sources.columns import with_constants
from ...serving.requests import MAX_SCORES
from ...trainers.bundle import Bundle
from ...trainers.metrics.probability import sigmoid
from .replay import Replayer, Stopped, request_rows

SCORE_TOLERANCE = 1e-4


def check_scores(replayer: Replayer, number: int, bundle: Bundle, sample: pl.DataFrame) -> None:
    """The rows carry their own feature values, so this tests scoring alone."""
    labels = bundle.manifest.labels
    sample = with_constants(sample.head(max(1, MAX_SCORES // 10 // len(labels))), bundle.manifest.recipe.table)
    offline = sigmoid(np.concatenate(list(bundle.logits(rows_of(sample, bundle.fields)))))
    gap = np.abs(replayer.scores(request_rows(sample), number, labels) - offline).max()
    if not gap <= SCORE_TOLERANCE:
        raise Stopped(f"Its scores over HTTP differ from its offline scores by up to {gap:.2g}.")
