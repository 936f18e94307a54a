"""A view's values as of given times. Training asks for each event's, and materialization for the present's."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

import numpy as np
import polars as pl

from ..settings import RESERVED_PREFIX, View
from ..sources.columns import CREATED, INSTANT, TIME
from .gathering import gather_rows
from .timeline import Timeline
from .windows import aggregate

_KNOWN = RESERVED_PREFIX + "known"


def as_of(queries: pl.DataFrame, rows: pl.LazyFrame, view: View) -> pl.DataFrame:
    """The features for each query (keys and a time), in order: of the newest row known by then, within the TTL."""
    return prepare(rows, view)(queries)


def prepare(rows: pl.LazyFrame, view: View) -> Callable[[pl.DataFrame], pl.DataFrame]:
    """`as_of`, with the work that needs no query done."""
    if view.aggregate:
        return partial(aggregate, events=rows, view=view)
    history = _history(rows, view).collect()
    return partial(_newest, history, Timeline(history, view.entity, _KNOWN), view)


def _newest(history: pl.DataFrame, timeline: Timeline, view: View, queries: pl.DataFrame) -> pl.DataFrame:
    entities, instants = timeline.entities_of(queries), queries[TIME].to_physical().to_numpy()
    newest = timeline.first_from(entities, instants + 1) - 1
    found = newest >= timeline.starts[entities]
    if view.ttl and len(history):
        stamped = history[TIME].to_physical().gather(timeline.order).to_numpy()
        found &= stamped[newest] >= instants - view.ttl // timedelta(microseconds=1)
    positions = np.where(found, timeline.order.cast(pl.Int64).to_numpy()[newest], -1) if len(history) else newest
    return gather_rows(history.select(view.names), positions)


def current(rows: pl.LazyFrame, view: View, present: datetime) -> pl.DataFrame:
    """Each entity that has features at an instant: its keys, the time of its values, and the values."""
    if view.aggregate:
        known = rows.filter(pl.col(TIME) <= present).select(view.entity).drop_nulls().unique()
        queries = known.with_columns(pl.lit(present, INSTANT).alias(TIME)).collect()
        stamped = (pl.col(TIME).to_physical() // view.period_us * view.period_us).cast(INSTANT)
        return queries.with_columns(stamped).hstack(aggregate(queries, rows, view))
    newest = _history(rows, view).filter(pl.col(_KNOWN) <= present).sort(_KNOWN, maintain_order=True)
    newest = newest.unique(view.entity, keep="last")
    alive = newest.filter(pl.col(TIME) >= present - view.ttl) if view.ttl else newest
    return alive.select(*view.entity, TIME, *view.names).collect()


def _history(rows: pl.LazyFrame, view: View) -> pl.LazyFrame:
    """Rows with the time when they became known, each the newest of its entity from then on.

    Of rows with the same key and time, the last created counts, and then the last in the source.
    """
    rows = rows.drop_nulls(view.entity)
    if not view.created:
        return rows.with_columns(pl.col(TIME).alias(_KNOWN))
    ordered = rows.with_columns(pl.max_horizontal(TIME, CREATED).alias(_KNOWN)).sort(
        _KNOWN, CREATED, maintain_order=True
    )
    return ordered.filter(pl.col(TIME) == pl.col(TIME).cum_max().over(view.entity))
