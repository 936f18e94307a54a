"""A view's values as of given times. Training asks for each event's, and materialization for the present's."""

from datetime import datetime

import polars as pl

from ..settings import RESERVED_PREFIX, View
from ..sources.columns import CREATED, INSTANT, TIME
from .windows import aggregate

_ORDER, _KNOWN, _POSITION = (RESERVED_PREFIX + name for name in ("order", "known", "position"))


def as_of(queries: pl.DataFrame, rows: pl.LazyFrame, view: View) -> pl.DataFrame:
    """The features for each query (keys and a time), in order: of the newest row known by then, within the TTL."""
    if view.aggregate:
        return aggregate(queries, rows, view)
    history = _history(rows, view).collect()
    # Only positions go through the sorts and the join. The features are gathered once, at the end.
    found = (
        queries.lazy()
        .select(*view.entity, pl.col(TIME).alias(_KNOWN), pl.int_range(pl.len(), dtype=pl.UInt32).alias(_ORDER))
        .sort(_KNOWN)
        .join_asof(
            history.lazy().select(*view.entity, _KNOWN, TIME).with_row_index(_POSITION),
            on=_KNOWN,
            by=view.entity,
            check_sortedness=False,
        )
        .filter(pl.col(TIME) >= pl.col(_KNOWN) - view.ttl if view.ttl else pl.col(TIME).is_not_null())
        .select(_ORDER, _POSITION)
        .collect()
    )
    positions = pl.repeat(None, len(queries), dtype=pl.UInt32, eager=True).scatter(found[_ORDER], found[_POSITION])
    return history.select(pl.col(view.names).gather(positions))


def current(rows: pl.LazyFrame, view: View, present: datetime) -> pl.DataFrame:
    """Each entity that has features at an instant: its keys, the time of its values, and the values."""
    if view.aggregate:
        known = rows.filter(pl.col(TIME) <= present).select(view.entity).drop_nulls().unique()
        queries = known.with_columns(pl.lit(present, INSTANT).alias(TIME)).collect()
        stamped = (pl.col(TIME).to_physical() // view.period_us * view.period_us).cast(INSTANT)
        return queries.with_columns(stamped).hstack(aggregate(queries, rows, view))
    newest = _history(rows, view).filter(pl.col(_KNOWN) <= present).unique(view.entity, keep="last")
    alive = newest.filter(pl.col(TIME) >= present - view.ttl) if view.ttl else newest
    return alive.select(*view.entity, TIME, *view.names).collect()


def _history(rows: pl.LazyFrame, view: View) -> pl.LazyFrame:
    """Rows in the order in which they became known, each the newest of its entity from then on.

    Of rows with the same key and time, the last created counts, and then the last in the source.
    """
    rows = rows.drop_nulls(view.entity)
    if not view.created:
        return rows.with_columns(pl.col(TIME).alias(_KNOWN)).sort(_KNOWN, maintain_order=True)
    ordered = rows.with_columns(pl.max_horizontal(TIME, CREATED).alias(_KNOWN)).sort(
        _KNOWN, CREATED, maintain_order=True
    )
    return ordered.filter(pl.col(TIME) == pl.col(TIME).cum_max().over(view.entity))
