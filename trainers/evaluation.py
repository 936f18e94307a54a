"""A bundle's scores and metrics on typed, labelled rows."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from ..features.encoding.frames import labels_of, rows_of
from ..features.rows import Ragged
from ..features.sources.columns import GROUP, LABEL, WEIGHT, with_constants
from ..features.sources.snapshot import count_rows, evenly_spaced_rows
from .bundle import Bundle
from .manifest import TrafficProfile
from .metrics.scored import Scored
from .models.network import blocks
from .profile import Spread, decile_edges
from .tasks.task import Evaluation, Holdout

PROFILE_ROWS = 20_000


def score(bundle: Bundle, frames: Iterable[pl.DataFrame], rows: int) -> Scored:
    """Score labelled frames, which hold `rows` rows in all."""
    labels = bundle.manifest.labels

    def batches() -> Iterator[tuple[np.ndarray, Ragged]]:
        for frame in frames:
            truth = labels_of(frame[LABEL], labels)
            start = 0
            for logits in bundle.logits(rows_of(frame, bundle.fields)):
                yield logits, truth[start : start + len(logits)]
                start += len(logits)

    return Scored.collect(labels, rows, batches())


def evaluate(bundle: Bundle, rows: pl.LazyFrame) -> Evaluation:
    """Compute the metrics of the bundle's task."""
    count = count_rows(rows)
    if not count:
        return Evaluation({bundle.task.main_metric: None, "rows": 0})
    holdout = Holdout(
        scored=score(bundle, rows.collect_batches(), count),
        groups=group_numbers(rows),
        weights=row_weights(rows),
        distinct_labels=distinct_labels(rows),
    )
    return bundle.task.evaluate(holdout)


def profile_of(bundle: Bundle, rows: pl.LazyFrame) -> TrafficProfile:
    """Count how a sample's inputs and scores are spread, for live requests to be compared with.

    Inputs that only training has take their serving values, as they do in a request.
    """
    sample = with_constants(evenly_spaced_rows(rows, PROFILE_ROWS), bundle.manifest.recipe.table)
    fields = bundle.manifest.recipe.fields  # a request does not bring the history, so that is not watched
    raw = rows_of(sample, fields)
    encoded = bundle.encode(rows_of(sample, bundle.fields))
    edges = decile_edges(raw.numeric)
    spread = Spread(edges, bundle.encoder)
    for block in blocks(len(raw)):
        spread.add(raw[block], encoded[block], bundle.probabilities(encoded[block]))
    histograms = dict(zip(fields.names, spread.fields.tolist(), strict=True))
    return TrafficProfile(edges=edges, fields=histograms, scores=spread.scores.tolist())


def distinct_labels(rows: pl.LazyFrame) -> list[Any]:
    """List the label's values: the names in a column of sets, or those of 0 and 1 that a binary column holds."""
    label = pl.col(LABEL)
    if rows.collect_schema()[LABEL] == pl.List:
        label = label.explode()
    return rows.select(label.drop_nulls().unique()).collect().to_series().to_list()


def group_numbers(rows: pl.LazyFrame) -> np.ndarray | None:
    """Number each row's group from 0. A row without one is a group of its own."""
    if GROUP not in rows.collect_schema():
        return None
    rank = pl.col(GROUP).rank("dense")
    after_last_group = rank.max().fill_null(0) + rank.is_null().cum_sum()
    numbers = rank.fill_null(after_last_group).cast(pl.Int64) - 1
    return rows.select(numbers).collect().to_series().to_numpy()


def row_weights(rows: pl.LazyFrame) -> np.ndarray | None:
    if WEIGHT not in rows.collect_schema():
        return None
    return rows.select(WEIGHT).collect().to_series().to_numpy()
