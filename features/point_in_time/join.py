"""A view's values as of given times. Training asks for each event's time, and materialization for the present.

A "query" is a row that holds the view's entity keys and a time.
"""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import partial

import numpy as np
import polars as pl

from ..settings import RESERVED_PREFIX, View
from ..sources.columns import CREATED, TIME
from ..values.times import INSTANT
from .gathering import NO_ROW, gather_rows
from .timeline import Timeline
from .windows import aggregate, last_refresh

_KNOWN = RESERVED_PREFIX + "known"  # the time from which a row counts


class AsOfIndex:
    """Finds, for each query, the newest row of its entity that was known by then and is not past the TTL."""

    def __init__(
        self,
        rows: pl.DataFrame,
        *,
        entity: Sequence[str],
        columns: Sequence[str],
        ttl: timedelta | None,
        known_at: str = TIME,
    ) -> None:
        """No key of `rows` may be null. The TTL goes by a row's own time, however late it became known."""
        self._rows = rows
        self._columns = list(columns)
        self._ttl = ttl
        self._timeline = Timeline(rows, entity, known_at)

    def look_up(self, queries: pl.DataFrame) -> pl.DataFrame:
        """Give the columns for each query, in order. They are null where there is no such row."""
        return gather_rows(self._rows.select(self._columns), self._row_numbers(queries))

    def _row_numbers(self, queries: pl.DataFrame) -> np.ndarray:
        if self._rows.is_empty():
            return np.full(len(queries), NO_ROW)
        timeline = self._timeline
        entities = timeline.entities_of(queries)
        instants = queries[TIME].to_physical().to_numpy()
        newest = timeline.first_from(entities, instants + 1) - 1
        has_row = newest >= timeline.starts[entities]
        if self._ttl:
            row_times = self._rows[TIME].to_physical().gather(timeline.order).to_numpy()
            has_row &= row_times[newest] >= instants - self._ttl // timedelta(microseconds=1)
        return np.where(has_row, timeline.order.cast(pl.Int64).to_numpy()[newest], NO_ROW)


def as_of(queries: pl.DataFrame, rows: pl.LazyFrame, view: View) -> pl.DataFrame:
    """Give the view's features for each query, in order, as they were known at the query's time."""
    return prepare(rows, view)(queries)


def prepare(rows: pl.LazyFrame, view: View) -> Callable[[pl.DataFrame], pl.DataFrame]:
    """Do the part of `as_of` that needs no queries, and give a function that does the rest."""
    if view.aggregate:
        return partial(aggregate, events=rows, view=view)
    history = _history(rows, view).collect()
    return AsOfIndex(history, entity=view.entity, columns=view.names, ttl=view.ttl, known_at=_KNOWN).look_up


def current(rows: pl.LazyFrame, view: View, present: datetime) -> pl.DataFrame:
    """Give a row for each entity that has features at the present: its keys, the time of its values, and the values."""
    if view.aggregate:
        entities = rows.filter(pl.col(TIME) <= present).select(view.entity).drop_nulls().unique()
        queries = entities.with_columns(pl.lit(present, INSTANT).alias(TIME)).collect()
        return queries.with_columns(last_refresh(view).cast(INSTANT)).hstack(aggregate(queries, rows, view))
    known = _history(rows, view).filter(pl.col(_KNOWN) <= present)
    newest = known.sort(_KNOWN, maintain_order=True).unique(view.entity, keep="last")
    if view.ttl:
        newest = newest.filter(pl.col(TIME) >= present - view.ttl)
    return newest.select(*view.entity, TIME, *view.names).collect()


def _history(rows: pl.LazyFrame, view: View) -> pl.LazyFrame:
    """Add the time when each row became known, and drop the rows that a newer one had superseded by then.

    Of rows with the same key and time, the last created counts, and then the last in the source.
    """
    rows = rows.drop_nulls(view.entity)
    if not view.created:
        return rows.with_columns(pl.col(TIME).alias(_KNOWN))
    rows = rows.with_columns(pl.max_horizontal(TIME, CREATED).alias(_KNOWN))
    rows = rows.sort(_KNOWN, CREATED, maintain_order=True)
    return rows.filter(pl.col(TIME) == pl.col(TIME).cum_max().over(view.entity))
