"""Tells whether the rows that a version has learnt are still as they were, by a digest of each day."""

from datetime import date, datetime

import polars as pl

from ...features.sources.columns import LABEL, TIME, WEIGHT
from .spec import ModelSpec


def daily_digests(model: ModelSpec, rows: pl.LazyFrame, until: datetime) -> dict[date, int]:
    """Digest each day's rows, in any order. Another release of Polars may give others, which only ends a warm start."""
    label = pl.col(LABEL) if model.task.label_kind == "binary" else pl.col(LABEL).list.sort()
    weight = [WEIGHT] if model.table.weight else []
    row_hash = pl.struct(TIME, label, *weight, *model.table.names).hash() % 2**32  # so that no sum overflows
    days = rows.filter(pl.col(TIME) <= until).group_by(pl.col(TIME).dt.date()).agg(digest=row_hash.sum())
    return dict(days.sort(TIME).collect(engine="streaming").iter_rows())


def first_changed_day(learnt: dict[date, int], present: dict[date, int]) -> date | None:
    """Find the first day that differs. A window cuts into the first present day, and has left those before it."""
    if not present:
        return None
    days = sorted(day for day in learnt.keys() | present.keys() if day > min(present))
    return next((day for day in days if learnt.get(day) != present.get(day)), None)
