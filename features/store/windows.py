"""Window aggregates over events. History and the online store both come from `aggregate`."""

from datetime import timedelta
from typing import Any

import numba
import numpy as np
import polars as pl

from ..settings import RESERVED_PREFIX, Aggregate, View
from ..sources.columns import CREATED, TIME, aggregated_column
from .timeline import Timeline

_ENTITY = RESERVED_PREFIX + "entity"
_MICROSECOND = timedelta(microseconds=1)
_SUM, _MIN, _MAX = range(3)


def aggregate(queries: pl.DataFrame, events: pl.LazyFrame, view: View) -> pl.DataFrame:
    """One row per query (keys and a time), in order.

    A value is that of the last multiple of `view.refresh`, as the online store would have had it.
    It covers events from one window before that instant up to, and not including, the instant.
    An event that was created late counts from when it was created.
    """
    period, known = view.period_us, pl.max_horizontal(TIME, CREATED) if view.created else pl.col(TIME)
    rows = events.drop_nulls(view.entity).with_columns(known.to_physical().alias(TIME)).collect()
    timeline = Timeline(rows, view.entity, TIME)
    rows, ticks = rows.gather(timeline.order), queries[TIME].to_physical() // period * period
    asked = pl.DataFrame({_ENTITY: timeline.entities_of(queries), TIME: ticks})
    distinct = asked.unique().sort(_ENTITY, TIME)

    entity, instants = distinct[_ENTITY].to_numpy(), distinct[TIME].to_numpy()
    high, columns = timeline.first_from(entity, instants), {}
    for name, rule in view.aggregate.items():
        low = timeline.starts[entity]
        if rule.window:
            low = timeline.first_from(entity, instants - rule.window // _MICROSECOND)
        if rule.function == "time_since_last":
            last = np.append(timeline.times, 0)[high - 1]
            columns[name] = np.where(high > low, (instants - last) / 1e6, np.nan)
        else:
            columns[name] = _reduce(rule, rows, low, high)
    found = distinct.with_columns(
        pl.Series(name, values, pl.Float64).fill_nan(None) for name, values in columns.items()
    )
    return asked.join(found, on=[_ENTITY, TIME], how="left", maintain_order="left").select(view.names)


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
