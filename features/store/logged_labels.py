"""The labels that a view counts from a log of their own."""

import polars as pl

from ..settings import RESERVED_PREFIX, LabelLog, View
from ..sources.columns import INSTANT, TIME, log_key_columns
from .join import as_of

_AT = RESERVED_PREFIX + "event_time"


def first_events(rows: pl.LazyFrame, events: pl.LazyFrame, log: LabelLog) -> pl.Series:
    """Give the time of the first event with each row's key, at or after the row and within the limit, or null."""
    key = [column.target for column in log_key_columns(log)]
    # With time reversed, that is an as-of join with a TTL.
    backwards = (-pl.col(TIME).to_physical()).cast(INSTANT)
    view = View.model_construct(entity=tuple(key), numeric=(_AT,), ttl=log.within)
    found = as_of(rows.select(*key, backwards).collect(), events.select(*key, backwards, pl.col(TIME).alias(_AT)), view)
    return found[_AT]
