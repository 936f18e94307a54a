"""Window aggregates over events. Training's values and the online store's both come from `aggregate`.

Events are sorted by entity and time, so each window is a range of positions, which `reductions` turns into a number.
"""

from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

import numpy as np
import polars as pl

from ..settings import RESERVED_PREFIX, Aggregate, View
from ..settings.view import WHOLE_EVENT
from ..sources.columns import CREATED, TIME, aggregated_column, known_at
from .reductions import ratio, reduce_ranges
from .timeline import Timeline

_ENTITY = RESERVED_PREFIX + "entity"
_KNOWN = RESERVED_PREFIX + "known"  # the time from which an event counts, in microseconds
_NEVER = np.iinfo(np.int64).max
_MICROSECOND = timedelta(microseconds=1)


def aggregate(queries: pl.DataFrame, events: pl.LazyFrame, view: View) -> pl.DataFrame:
    """Give the view's aggregates for each query (entity keys and a time), in order.

    A value is that of the last multiple of `view.refresh`, as the online store would have had it.
    It covers events from one window before that instant up to, and not including, the instant.
    An event that was created late counts from when it was created, and a late label from when it was known.
    """
    known = pl.max_horizontal(TIME, CREATED) if view.created else pl.col(TIME)
    rows = events.drop_nulls(view.entity).with_columns(known.to_physical().alias(_KNOWN)).collect()
    timeline = Timeline(rows, view.entity, _KNOWN)

    # Many queries share an entity and a refresh, so each such pair is computed once.
    pairs = queries.select(last_refresh(view)).with_columns(pl.Series(_ENTITY, timeline.entities_of(queries)))
    distinct = pairs.unique().sort(_ENTITY, TIME)
    windows = _Windows(
        events=rows.gather(timeline.order),
        timeline=timeline,
        entities=distinct[_ENTITY].to_numpy(),
        instants=distinct[TIME].to_numpy(),
    )
    computed = distinct.with_columns(
        pl.Series(name, _compute(rule, view, windows), pl.Float64).fill_nan(None)
        for name, rule in view.aggregate.items()
    )
    return pairs.join(computed, on=[_ENTITY, TIME], how="left", maintain_order="left").select(view.names)


def last_refresh(view: View) -> pl.Expr:
    """Round the time column down to a multiple of the view's `refresh`, in microseconds."""
    return pl.col(TIME).to_physical() // view.period_us * view.period_us


@dataclass(frozen=True)
class _Windows:
    """The windows that are wanted, each of an entity and ending at an instant, over events in timeline order."""

    events: pl.DataFrame
    timeline: Timeline
    entities: np.ndarray  # (windows,)
    instants: np.ndarray  # (windows,) in microseconds

    @cached_property
    def ends(self) -> np.ndarray:
        """The position after each window's last event."""
        return self.timeline.first_from(self.entities, self.instants)

    def starts(self, length: timedelta | None) -> np.ndarray:
        """Give the position of each window's first event. Without a length, a window has all earlier events."""
        if length is None:
            return self.timeline.starts[self.entities]
        return self.timeline.first_from(self.entities, self.instants - length // _MICROSECOND)


def _compute(rule: Aggregate, view: View, windows: _Windows) -> np.ndarray:
    """Give one aggregate's value in each window, with NaN where it is missing."""
    label = view.labels.get(rule.column)
    delays = [late.delay for late in (label, view.labels.get(WHOLE_EVENT)) if late and late.delay]
    delayed = windows
    if delays:  # as if each event had come that much later
        delayed = replace(windows, instants=windows.instants - max(delays) // _MICROSECOND)
    starts = delayed.starts(rule.window)
    ends = delayed.ends

    if rule.function == "time_since_last":
        last_times = np.append(windows.timeline.times, 0)[ends - 1]  # position -1 reads the appended 0
        return np.where(ends > starts, (windows.instants - last_times) / 1e6, np.nan)
    if not label or label.delay:
        return reduce_ranges(rule, windows.events, starts, ends)

    # Until its label comes, an event counts as one that has none. Which of them will get one must not show.
    arrivals = _by_label_arrival(rule, view, windows)
    arrival_starts = arrivals.starts(rule.window)
    if rule.function in ("rate", "mean"):
        as_sum = rule.model_copy(update={"function": "sum"})
        return ratio(reduce_ranges(as_sum, arrivals.events, arrival_starts, arrivals.ends), ends - starts)
    return reduce_ranges(rule, arrivals.events, arrival_starts, arrivals.ends)


def _by_label_arrival(rule: Aggregate, view: View, windows: _Windows) -> _Windows:
    """Order the same events by when a late label became known. One that has none yet comes after every instant."""
    arrival = pl.col(known_at(rule.column)).to_physical().fill_null(_NEVER)
    events = windows.events.with_columns(pl.max_horizontal(arrival, _KNOWN).alias(_KNOWN))
    column = aggregated_column(rule)
    if column and view.labels[rule.column].log:  # the source has no such column, and each arrival counts as 1
        events = events.with_columns(pl.lit(1.0).alias(column.target))
    timeline = Timeline(events, view.entity, _KNOWN)
    return replace(windows, events=events.gather(timeline.order), timeline=timeline)
