"""Replays labelled rows in the order of time, to give each row its key's history as serving would have known it."""

from dataclasses import dataclass

import numba
import numpy as np

from ..encoding.hashing import MISSING
from .log import MICROSECOND, Log
from .rule import MOST_KEYS, STATISTICS

DAY_US = 86_400 * 10**6
PRIOR_ROWS = 5.0  # a key's rate starts from this many rows at the overall rate


@dataclass(frozen=True)
class Replayed:
    by_row: np.ndarray  # (rows, statistics) float32, each as of the last update before its row
    keys: np.ndarray  # (keys,) uint64, sorted: those that are remembered at the end
    by_key: np.ndarray  # (keys, statistics) float32, as of the newest row


def replay(log: Log, keys: np.ndarray, most_keys: int = MOST_KEYS) -> Replayed:
    """Give the `STATISTICS` of each row's key, and of every key at the end. They are NaN for a key with no history.

    Past `most_keys`, those that have been idle longest are forgotten. Rows then see no key that has been idle for as
    long, just as requests will not.
    """
    distinct, ids = np.unique(keys, return_inverse=True)
    longest_idle = np.iinfo(np.int64).max
    if len(distinct) > most_keys:
        last_seen = np.full(len(distinct), log.times.min())
        np.maximum.at(last_seen, ids, log.times)
        longest_idle = np.partition(log.times.max() - last_seen, most_keys)[most_keys] - 1
    period_us = log.period // MICROSECOND
    day_us = max(period_us, DAY_US)
    by_row, by_key = _replay(
        times=log.times,
        labels=log.labels,
        order=log.order,
        known=log.known,
        ids=ids,
        is_missing=distinct == MISSING,
        half_lives=np.array([period_us / 2, 2 * day_us, 14 * day_us], np.float64),
        longest_idle=longest_idle,
    )
    is_remembered = ~np.isnan(by_key[:, 0])
    return Replayed(by_row, distinct[is_remembered], by_key[is_remembered])


@numba.njit(cache=True, nogil=True)
def _replay(
    times: np.ndarray,
    labels: np.ndarray,
    order: np.ndarray,
    known: np.ndarray,
    ids: np.ndarray,
    is_missing: np.ndarray,
    half_lives: np.ndarray,
    longest_idle: int,
) -> tuple[np.ndarray, np.ndarray]:
    key_count = len(is_missing)
    speeds = len(half_lives)
    first_seen = np.zeros(key_count, np.int64)
    last_seen = np.zeros(key_count, np.int64)
    last_positive = np.zeros(key_count, np.int64)
    rows = np.zeros((key_count, speeds))  # decayed up to the key's `last_seen`
    positives = np.zeros((key_count, speeds))
    all_positives = np.zeros(speeds)  # of every key, decayed up to the newest row that is learnt
    by_row = np.full((len(times), len(STATISTICS)), np.nan, np.float32)
    by_key = np.full((key_count, len(STATISTICS)), np.nan, np.float32)

    def describe(key: int, now: int, overall_rate: float, statistics: np.ndarray) -> None:
        """Write a key's `STATISTICS`, in their order, if it has a history."""
        idle = now - last_seen[key]
        if rows[key, 0] == 0 or is_missing[key] or idle > longest_idle:
            return
        statistics[0] = (now - first_seen[key]) / DAY_US
        statistics[1] = idle / DAY_US
        statistics[2] = (now - last_positive[key]) / DAY_US if positives[key, -1] else np.nan
        statistics[3] = rows[key, 0] * np.exp2(-idle / half_lives[0])
        statistics[4] = rows[key, -1] * np.exp2(-idle / half_lives[-1])
        for speed in range(speeds):
            decay = np.exp2(-idle / half_lives[speed])
            own_positives = positives[key, speed] * decay
            expected_rows = own_positives / overall_rate
            statistics[5 + speed] = (expected_rows + PRIOR_ROWS) / (rows[key, speed] * decay + PRIOR_ROWS)
            statistics[8 + speed] = own_positives / all_positives[speed] if all_positives[speed] else 0

    learnt = 0  # how many of the oldest rows the history holds
    learnt_positives = 0.0
    now = int(times[order[0]])  # the time of the newest of them
    for position in range(len(order) + 1):
        is_final = position == len(order)
        while learnt < (len(order) if is_final else known[position]):
            row = order[learnt]
            key = ids[row]
            for speed in range(speeds):
                decay = np.exp2((now - times[row]) / half_lives[speed])
                all_positives[speed] = all_positives[speed] * decay + labels[row]
            now = int(times[row])
            if rows[key, 0] == 0:
                first_seen[key] = now
                last_seen[key] = now
            for speed in range(speeds):
                decay = np.exp2((last_seen[key] - now) / half_lives[speed])
                rows[key, speed] = rows[key, speed] * decay + 1
                positives[key, speed] = positives[key, speed] * decay + labels[row]
            last_seen[key] = now
            if labels[row]:
                last_positive[key] = now
            learnt += 1
            learnt_positives += float(labels[row])
        overall_rate = (learnt_positives + 0.5) / (learnt + 1)
        if is_final:
            for key in range(key_count):
                describe(key, now, overall_rate, by_key[key])
        else:
            describe(int(ids[order[position]]), now, overall_rate, by_row[order[position]])
    return by_row, by_key
