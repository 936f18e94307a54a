"""Scores each day's rows with the versions that would have been serving at their times."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from ...features.encoding.frames import labels_of, rows_of
from ...features.labels import is_long, merge_memberships
from ...features.rows import Ragged
from ...features.sources.columns import LABEL, TIME
from ...features.sources.periods import Period
from ...features.sources.snapshot import scan_snapshot, write_batch
from ...infra import progress
from ...infra.errors import DataRefused
from ...infra.registry import Metrics
from ...serving.offline.evaluation import labelled_rows
from ...serving.offline.model import Model
from ...trainers.bundle import Bundle, bundle_of
from ...trainers.evaluation import distinct_labels, group_numbers, row_weights
from ...trainers.metrics.scored import Scored
from ...trainers.tasks.task import Holdout
from ..steps.sources import listed_training_files
from ..steps.spec import ModelSpec
from .runs import ReplayedRun

DAY = timedelta(days=1)


@dataclass(frozen=True)
class Day:
    start: datetime  # midnight, in UTC
    runs: list[ReplayedRun]  # that were due in it
    versions: list[int]  # that served, in order
    metrics: Metrics  # of the rows that had a champion. It is empty if none had.


def read_rows(model: ModelSpec, version: int, period: Period, folder: Path) -> pl.LazyFrame | None:
    """Read the period's labelled rows, with their features as of their times. `folder` keeps them.

    They are not checked, since traffic is scored whatever it is like. A file that cannot be read is left out.
    """
    stored = model.registry.version(model.name, version)
    reader = Model(model.workspace, model.registry, stored, bundle_of(model.workspace, stored))
    batches = 0
    for file in listed_training_files(model, period):
        try:
            frames = [frame.filter(period.holds(frame[TIME])) for frame in labelled_rows(reader, [file])]
        except DataRefused as error:
            progress.say(f"Its rows are not scored: {str(error).splitlines()[0]}", "yellow")
            continue
        for frame in frames:
            write_batch(frame, folder, batches)
            batches += 1
    if not batches:
        return None
    rows = scan_snapshot(folder)
    return merge_memberships(rows) if is_long(rows, model.table, model.views) else rows


def score_day(model: ModelSpec, rows: pl.LazyFrame | None, start: datetime, runs: Sequence[ReplayedRun]) -> Day:
    """`runs` are all that were replayed, in order."""
    end = start + DAY
    due = [run for run in runs if start <= run.at < end]
    shifts = _shifts(runs, start, end)
    versions = list(dict.fromkeys(shift.version for shift in shifts))
    if rows is None or not shifts:
        return Day(start, due, versions, {})

    served = rows.filter(pl.col(TIME).is_between(shifts[0].start, end, closed="left")).sort(TIME).collect()
    if served.is_empty():
        return Day(start, due, versions, {})
    bundles = {number: bundle_of(model.workspace, model.registry.version(model.name, number)) for number in versions}
    first, *others = (bundle.manifest.labels for bundle in bundles.values())
    labels = [label for label in first if all(label in other for other in others)]

    def batches() -> Iterator[tuple[np.ndarray, Ragged]]:
        for shift in shifts:
            shift_rows = served.filter(pl.col(TIME).is_between(shift.start, shift.end, closed="left"))
            yield from _scored_blocks(bundles[shift.version], shift_rows, labels)

    holdout = Holdout(
        scored=Scored.collect(labels, len(served), batches()),
        groups=group_numbers(served.lazy()),
        weights=row_weights(served.lazy()),
        distinct_labels=distinct_labels(served.lazy()),
    )
    return Day(start, due, versions, model.task.evaluate(holdout).metrics)


@dataclass(frozen=True)
class _Shift:
    """A stretch of time in which one version serves."""

    version: int
    start: datetime
    end: datetime


def _shifts(runs: Sequence[ReplayedRun], start: datetime, end: datetime) -> list[_Shift]:
    shifts = []
    for run, next_time in zip(runs, [*(run.at for run in runs[1:]), end], strict=True):
        if run.champion and run.at < end and next_time > start:
            shifts.append(_Shift(run.champion, max(run.at, start), min(next_time, end)))
    return shifts


def _scored_blocks(bundle: Bundle, rows: pl.DataFrame, labels: Sequence[str]) -> Iterator[tuple[np.ndarray, Ragged]]:
    """Yield blocks of (rows, labels) log odds, each with its true labels."""
    columns = [bundle.manifest.labels.index(label) for label in labels]
    truth = labels_of(rows[LABEL], labels)
    start = 0
    for logits in bundle.logits(rows_of(rows, bundle.fields)):
        yield logits[:, columns], truth[start : start + len(logits)]
        start += len(logits)
