"""The aggregate functions, each over many ranges of one column at once.

Range `i` holds the positions from `starts[i]` up to, and not including, `ends[i]`. A missing result is NaN.
"""

from datetime import timedelta
from typing import Any

import numba
import numpy as np
import polars as pl

from ..settings import Aggregate
from ..sources.columns import aggregated_column

_SUM, _MIN, _MAX = range(3)  # plain numbers, so that Numba compiles one function for all three


def reduce_ranges(rule: Aggregate, events: pl.DataFrame, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Apply the rule's function to each range of the events."""
    event_counts = (ends - starts).astype(float)
    column = aggregated_column(rule)
    if column is None:  # the rule is about "*"
        if rule.function == "rate" and rule.window:
            return event_counts / (rule.window / timedelta(days=1))
        return event_counts

    values = events[column.target]
    match rule.function:
        case "count":
            return _count_filled(values, starts, ends)
        case "distinct":
            return _count_distinct(values.rank("dense").fill_null(0).to_numpy(), starts, ends)
        case "sum":
            return _sum(values, starts, ends)
        case "rate":
            return ratio(_sum(values, starts, ends), event_counts)
        case "mean":
            return ratio(_sum(values, starts, ends), _count_filled(values, starts, ends))
        case _:
            operation, neutral = {"min": (_MIN, np.inf), "max": (_MAX, -np.inf)}[rule.function]
            extremes = _fold_ranges(values.fill_null(neutral).to_numpy(), starts, ends, operation, neutral)
            return np.where(_count_filled(values, starts, ends) > 0, extremes, np.nan)


def ratio(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Divide totals by counts, giving NaN where a count is zero."""
    return np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)


def _sum(values: pl.Series, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return _fold_ranges(values.fill_null(0.0).to_numpy(), starts, ends, _SUM, 0.0)


def _count_filled(values: pl.Series, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    filled_before = np.concatenate([[0], values.is_not_null().to_numpy().cumsum()])
    return (filled_before[ends] - filled_before[starts]).astype(float)


@numba.njit(cache=True)
def _combine(operation: int, first: Any, second: Any) -> float:
    if operation == _SUM:
        return first + second
    return min(first, second) if operation == _MIN else max(first, second)


@numba.njit(cache=True, nogil=True)
def _fold_ranges(
    values: np.ndarray, starts: np.ndarray, ends: np.ndarray, operation: int, neutral: float
) -> np.ndarray:
    """Combine each range's values by a segment tree.

    Differences of running sums would be simpler, but would let one huge value spoil every later window.
    """
    size = len(values)
    tree = np.concatenate((np.full(size, neutral), values))  # node `n` combines nodes `2n` and `2n + 1`
    for node in range(size - 1, 0, -1):
        tree[node] = _combine(operation, tree[2 * node], tree[2 * node + 1])
    totals = np.full(len(starts), neutral)
    for query in range(len(starts)):
        left = starts[query] + size
        right = ends[query] + size
        while left < right:
            if left & 1:
                totals[query] = _combine(operation, totals[query], tree[left])
            if right & 1:
                totals[query] = _combine(operation, totals[query], tree[right - 1])
            left = (left + 1) // 2
            right = right // 2
    return totals


@numba.njit(cache=True, nogil=True)
def _count_distinct(codes: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Count each range's distinct codes, apart from 0, which stands for a missing value.

    The ranges must be in order, so that both ends of one sliding window only move forward.
    """
    occurrences = np.zeros(len(codes) + 1, np.int64)  # of each code, inside the sliding window
    counts = np.zeros(len(starts))
    left = right = distinct = 0
    for query in range(len(starts)):
        while right < ends[query]:
            occurrences[codes[right]] += 1
            distinct += occurrences[codes[right]] == 1
            right += 1
        while left < starts[query]:
            occurrences[codes[left]] -= 1
            distinct -= occurrences[codes[left]] == 0
            left += 1
        counts[query] = distinct - (occurrences[0] > 0)
    return counts
