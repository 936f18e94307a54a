"""A bundle's scores and metrics on typed, labelled rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from ..features.encoding.frames import labels_of, rows_of
from ..features.rows import Ragged
from ..features.sources.columns import GROUP, LABEL, WEIGHT
from ..features.sources.snapshot import count_rows
from ..infra.registry import Metrics
from .bundle import Bundle
from .metrics.click import click_metrics
from .metrics.scored import Scored
from .metrics.segments import label_aucs, segment_metrics

MAIN_METRIC = {"click": "auc", "segments": "macro_auc"}


@dataclass(frozen=True)
class Evaluation:
    metrics: Metrics
    label_aucs: tuple[float | None, ...] = ()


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
        return Evaluation(click_metrics(scored, group_numbers(rows), row_weights(rows)))
    present = rows.select(pl.col(LABEL).explode().drop_nulls().unique()).collect().to_series()
    aucs = label_aucs(scored)
    unseen = len(set(present) - set(scored.labels))
    return Evaluation(segment_metrics(scored, aucs) | {"labels_unseen": unseen}, tuple(aucs))


def group_numbers(rows: pl.LazyFrame) -> np.ndarray | None:
    """Each row's group, numbered from 0. A row without one is a group of its own."""
    if GROUP not in rows.collect_schema():
        return None
    rank = pl.col(GROUP).rank("dense")
    numbers = rank.fill_null(rank.max().fill_null(0) + rank.is_null().cum_sum())
    return rows.select(numbers.cast(pl.Int64) - 1).collect().to_series().to_numpy()


def row_weights(rows: pl.LazyFrame) -> np.ndarray | None:
    return rows.select(WEIGHT).collect().to_series().to_numpy() if WEIGHT in rows.collect_schema() else None
