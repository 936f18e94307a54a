"""A bundle's scores and metrics on typed, labelled rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from ..features.encoding.frames import labels_of, rows_of
from ..features.rows import Ragged
from ..features.sources.columns import GROUP, LABEL, WEIGHT, with_constants
from ..features.sources.snapshot import count_rows, thinned
from ..infra.registry import Metrics
from .bundle import Bundle
from .manifest import TrafficProfile
from .metrics.click import click_metrics
from .metrics.curves import curves
from .metrics.probability import sigmoid
from .metrics.scored import Scored
from .metrics.segments import label_aucs, segment_metrics
from .models.network import blocks, predict_logits
from .profile import Spread, decile_edges

PROFILE_ROWS = 20_000
MAIN_METRIC = {"click": "auc", "segments": "macro_auc"}


@dataclass(frozen=True)
class Evaluation:
    metrics: Metrics
    label_aucs: tuple[float | None, ...] = ()
    label_positives: tuple[int, ...] = ()
    curves: dict[str, list[float]] = field(default_factory=dict)


def score(bundle: Bundle, frames: Iterable[pl.DataFrame], rows: int) -> Scored:
    def batches() -> Iterator[tuple[np.ndarray, Ragged]]:
        for frame in frames:
            truth, done = labels_of(frame[LABEL], bundle.manifest.labels), 0
            for logits in bundle.logits(rows_of(frame, bundle.fields)):
                yield logits, truth[done : done + len(logits)]
                done += len(logits)

    return Scored.collect(bundle.manifest.labels, rows, batches())


def evaluate(bundle: Bundle, rows: pl.LazyFrame) -> Evaluation:
    if not (count := count_rows(rows)):
        return Evaluation({MAIN_METRIC[bundle.manifest.recipe.table.task]: None, "rows": 0})
    scored = score(bundle, rows.collect_batches(), count)
    if bundle.manifest.recipe.table.task == "click":
        return Evaluation(click_metrics(scored, group_numbers(rows), row_weights(rows)), curves=curves(scored))
    present = rows.select(pl.col(LABEL).explode().drop_nulls().unique()).collect().to_series()
    aucs = label_aucs(scored)
    unseen = len(set(present) - set(scored.labels))
    metrics = segment_metrics(scored, aucs) | {"labels_unseen": unseen}
    return Evaluation(metrics, tuple(aucs), tuple(map(len, scored.positives)), curves(scored))


def profile_of(bundle: Bundle, rows: pl.LazyFrame) -> TrafficProfile:
    """What live requests are compared with, so inputs that only training has take their serving values."""
    sample = thinned(rows, PROFILE_ROWS)
    raw = rows_of(with_constants(sample, bundle.manifest.recipe.table), bundle.fields)
    edges, encoded = decile_edges(raw.numeric), bundle.encoder.encode(raw)
    spread = Spread(edges, bundle.encoder)
    for block, logits in zip(blocks(len(raw)), predict_logits(bundle.network, encoded), strict=True):
        spread.add(raw[block], encoded[block], sigmoid(logits))
    fields = dict(zip(bundle.fields.names, spread.fields.tolist(), strict=True))
    return TrafficProfile(edges=edges, fields=fields, scores=spread.scores.tolist())


def group_numbers(rows: pl.LazyFrame) -> np.ndarray | None:
    """Each row's group, numbered from 0. A row without one is a group of its own."""
    if GROUP not in rows.collect_schema():
        return None
    rank = pl.col(GROUP).rank("dense")
    numbers = rank.fill_null(rank.max().fill_null(0) + rank.is_null().cum_sum())
    return rows.select(numbers.cast(pl.Int64) - 1).collect().to_series().to_numpy()


def row_weights(rows: pl.LazyFrame) -> np.ndarray | None:
    return rows.select(WEIGHT).collect().to_series().to_numpy() if WEIGHT in rows.collect_schema() else None
