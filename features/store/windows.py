"""Window aggregates over events. History and the online store both come from `aggregate`."""

from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any

import numba
import numpy as np
import polars as pl

from ..settings import RESERVED_PREFIX, Aggregate, View
from ..settings.view import WHOLE_EVENT
from ..sources.columns import CREATED, TIME, aggregated_column, known_at
from .timeline import Timeline

_ENTITY = RESERVED_PREFIX + "entity"
_KNOWN = RESERVED_PREFIX + "known"  # when a row counts from, in microseconds
_NEVER = np.iinfo(np.int64).max
_MICROSECOND = timedelta(microseconds=1)
_SUM, _MIN, _MAX = range(3)


def aggregate(queries: pl.DataFrame, events: pl.LazyFrame, view: View) -> pl.DataFrame:
    """One row per query (keys and a time), in order.

    A value is that of the last multiple of `view.refresh`, as the online store would have had it.
    It covers events from one window before that instant up to, and not including, the instant.
    An event that was created late counts from when it was created, and a late label from when it was known.
    """
    known = pl.max_horizontal(TIME, CREATED) if view.created else pl.col(TIME)
    rows = events.drop_nulls(view.entity).with_columns(known.to_physical().alias(_KNOWN)).collect()
    timeline = Timeline(rows, view.entity, _KNOWN)
    ticks = queries[TIME].to_physical() // view.period_us * view.period_us
    asked = pl.DataFrame({_ENTITY: timeline.entities_of(queries), TIME: ticks})
    distinct = asked.unique().sort(_ENTITY, TIME)
    windows = _Windows(rows.gather(timeline.order), timeline, distinct[_ENTITY].to_numpy(), distinct[TIME].to_numpy())
    columns = {name: _value(rule, view, windows) for name, rule in view.aggregate.items()}
    found = distinct.with_columns(
        pl.Series(name, values, pl.Float64).fill_nan(None) for name, values in columns.items()
    )
    return asked.join(found, on=[_ENTITY, TIME], how="left", maintain_order="left").select(view.names)


@dataclass(frozen=True)
class _Windows:
    """Events in the order of their timeline, and the entities and instants whose windows are wanted."""

    rows: pl.DataFrame
    timeline: Timeline
    entities: np.ndarray
    instants: np.ndarray

    @cached_property
    def ends(self) -> np.ndarray:
        return self.timeline.first_from(self.entities, self.instants)

    def starts(self, window: timedelta | None) -> np.ndarray:
        if window is None:
            return self.timeline.starts[self.entities]
        return self.timeline.first_from(self.entities, self.instants - window // _MICROSECOND)


def _value(rule: Aggregate, view: View, windows: _Windows) -> np.ndarray:
    instants, label = windows.instants, view.labels.get(rule.column)
    late = [own.delay for own in (label, view.labels.get(WHOLE_EVENT)) if own and own.delay]
    if late:  # as if each event had come that much later
        windows = replace(windows, instants=instants - max(late) // _MICROSECOND)
    low, high = windows.starts(rule.window), windows.ends
    if rule.function == "time_since_last":
        last = np.append(windows.timeline.times, 0)[high - 1]
        return np.where(high > low, (instants - last) / 1e6, np.nan)
    if not label or label.delay:
        return _reduce(rule, windows.rows, low, high)
    # Until its label comes, an event counts as one that has none. Which of them will get one must not show.
    arrivals = _arrivals(rule, view, replace(windows, instants=instants))
    is_share = rule.function in ("rate", "mean")
    over_arrivals = rule.model_copy(update={"function": "sum"}) if is_share else rule
    totals = _reduce(over_arrivals, arrivals.rows, arrivals.starts(rule.window), arrivals.ends)
    return _ratio(totals, high - low) if is_share else totals


def _arrivals(rule: Aggregate, view: View, windows: _Windows) -> _Windows:
    """Order the same events by when a late label became known. One that has none yet comes after every instant."""
    time = pl.col(known_at(rule.column)).to_physical()
    rows = windows.rows.with_columns(pl.max_horizontal(time.fill_null(_NEVER), _KNOWN).alias(_KNOWN))
    if view.labels[rule.column].log and (column := aggregated_column(rule)):
        rows = rows.with_columns(pl.lit(1.0).alias(column.target))
    timeline = Timeline(rows, view.entity, _KNOWN)
    return replace(windows, rows=rows.gather(timeline.order), timeline=timeline)


def _reduce(rule: Aggregate, rows: pl.DataFrame, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    column = aggregated_column(rule)
    if column is None:
        totals = counts = (high - low).astype(float)
    else:
        values = rows[column.target]
        filled = np.concatenate([[0], values.is_not_null().to_numpy().cumsum()])
        totals = counts = (filled[high] - filled[low]).astype(float)
        if rule.function == "distinct":
            return _distinct(values.rank("dense").fill_null(0).to_numpy(), low, high)
        if rule.function != "count":
            operation, neutral = {"min": (_MIN, np.inf), "max": (_MAX, -np.inf)}.get(rule.function, (_SUM, 0.0))
            totals = _over_ranges(values.fill_null(neutral).to_numpy(), low, high, operation, neutral)
    if rule.function == "rate":
        # Of a 0/1 column, the share of events in which it is 1. Of "*", events per day.
        return (
            totals / (rule.window / timedelta(days=1)) if column is None and rule.window else _ratio(totals, high - low)
        )
    if rule.function == "mean":
        return _ratio(totals, counts)
    return np.where(counts > 0, totals, np.nan) if rule.function in ("min", "max") else totals


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.where(below > 0, above / np.maximum(below, 1), np.nan)


@numba.njit(cache=True)
def _joined(operation: int, first: Any, second: Any) -> float:
    return first + second if operation == _SUM else min(first, second) if operation == _MIN else max(first, second)


@numba.njit(cache=True, nogil=True)
def _over_ranges(values: np.ndarray, low: np.ndarray, high: np.ndarray, operation: int, neutral: float) -> np.ndarray:
    """By a segment tree. Differences of running sums would let one huge value spoil every later window."""
    size = len(values)
    tree = np.concatenate((np.full(size, neutral), values))
    for node in range(size - 1, 0, -1):
        tree[node] = _joined(operation, tree[2 * node], tree[2 * node + 1])
    totals = np.full(len(low), neutral)
    for query in range(len(low)):
        left, right = low[query] + size, high[query] + size
        while left < right:
            if left & 1:
                totals[query] = _joined(operation, totals[query], tree[left])
            if right & 1:
                totals[query] = _joined(operation, totals[query], tree[right - 1])
            left, right = (left + 1) // 2, right // 2
    return totals


@numba.njit(cache=True, nogil=True)
def _distinct(codes: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Code 0 is missing. Queries are in order, so both ends of the window only move forward."""
    inside, counts = np.zeros(len(codes) + 1, np.int64), np.zeros(len(low))
    left = right = distinct = 0
    for query in range(len(low)):
        while right < high[query]:
            inside[codes[right]] += 1
            distinct += inside[codes[right]] == 1
            right += 1
        while left < low[query]:
            inside[codes[left]] -= 1
            distinct -= inside[codes[left]] == 0
            left += 1
        counts[query] = distinct - (inside[0] > 0)
    return counts
