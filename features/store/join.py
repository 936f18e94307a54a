"""The point-in-time join, and each entity's latest row."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import polars as pl

from ..settings import RESERVED_PREFIX
from ..sources.columns import TIME

_ORDER = RESERVED_PREFIX + "order"


def as_of(events: pl.LazyFrame, view: pl.LazyFrame, entity: Sequence[str], ttl: timedelta | None) -> pl.LazyFrame:
    """One row per event, in order, with the view's newest row at or before it and within the TTL.

    Of rows with the same key and time, the last in the source counts.
    """
    joined = (
        events.with_row_index(_ORDER)
        .sort(TIME)
        .join_asof(
            view.drop_nulls(entity).sort(TIME, maintain_order=True),
            on=TIME,
            by=entity,
            tolerance=ttl,
            check_sortedness=False,
        )
    )
    return joined.sort(_ORDER).drop(_ORDER)


def latest(view: pl.LazyFrame, entity: Sequence[str], start: datetime, end: datetime) -> pl.LazyFrame:
    known = view.drop_nulls(entity).filter(pl.col(TIME).is_between(start, end))
    return known.sort(TIME, maintain_order=True).unique(entity, keep="last")
