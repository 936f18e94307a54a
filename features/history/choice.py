"""Chooses the ids and pairs whose history is worth keeping, by how much it says of the label."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
from scipy.special import xlogy

from .affinity import replay_affinity
from .log import Log
from .replay import replay
from .rule import STATISTICS, HistoryRule, Key

FEWEST_VALUES = 100  # an input with no more than these is learnt well enough by its embeddings
MOST_IDS = 4
MOST_PAIRS = 3
SAMPLE_ROWS = 500_000
LEAST_EVIDENCE = 20.0  # the G statistic. With four degrees of freedom, chance reaches it once in 2,000 times.
LEAST_NEW_VALUES = 1.2  # times the values of its ids, for a pair to be more than one of them, as ad and campaign is

HashesOf = Callable[[Key], np.ndarray]  # gives a key's hash for each row of the log


def choose_rule(log: Log, names: Sequence[str], hashes_of: HashesOf) -> HistoryRule | None:
    """Choose among the categorical inputs `names`. None may be worth a history."""
    value_counts: dict[Key, float] = {}
    strengths: dict[Key, float] = {}
    is_telling: dict[Key, bool] = {}

    def measure(key: Key) -> None:
        hashes = hashes_of(key)
        # Whole keys are sampled, so that each one's history is exact.
        one_in = -(-len(hashes) // SAMPLE_ROWS)
        kept = hashes % np.uint64(one_in) == 0
        value_counts[key] = len(np.unique(hashes[kept])) * one_in
        evidence = 0.0
        if value_counts[key] > FEWEST_VALUES:
            sample = log.of_rows(kept)
            rates = replay(sample, hashes[kept]).by_row[:, STATISTICS.index("rate")]
            evidence = _evidence(rates, sample.labels)
        strengths[key] = evidence / max(1, kept.sum())
        is_telling[key] = evidence >= LEAST_EVIDENCE

    def strongest(keys: Sequence[Key], count: int) -> list[Key]:
        best = sorted(keys, key=strengths.__getitem__, reverse=True)[:count]
        return [key for key in keys if key in best]

    for name in names:
        measure((name,))
    # A user may say little alone, and much in a pair.
    ids = strongest([key for key in strengths if value_counts[key] > FEWEST_VALUES], MOST_IDS)
    pairs = []
    for first, second in combinations(ids, 2):
        pair = first + second
        measure(pair)
        if value_counts[pair] > LEAST_NEW_VALUES * max(value_counts[first], value_counts[second]):
            pairs.append(pair)
    related = _most_related(log, pairs, hashes_of)
    pairs = strongest([pair for pair in pairs if is_telling[pair]], MOST_PAIRS)
    paired = {name for pair in (*pairs, related or ()) for name in pair}
    tracked = (*(key for key in ids if is_telling[key] or key[0] in paired), *pairs)
    return HistoryRule(tracked=tracked, related=related, period=log.period, delay=log.delay) if tracked else None


def _most_related(log: Log, pairs: Sequence[Key], hashes_of: HashesOf) -> tuple[str, str] | None:
    """Find the pair whose affinity says most of the label, on the newest rows."""
    newest = log.order[-SAMPLE_ROWS:]
    sample = log.of_rows(newest)
    evidence = {}
    for first, second in pairs:
        affinities, _ = replay_affinity(sample, hashes_of((first,))[newest], hashes_of((second,))[newest])
        evidence[first, second] = _evidence(affinities[:, 0], sample.labels)
    best = max(evidence, key=evidence.__getitem__, default=None)
    return best if best and evidence[best] >= LEAST_EVIDENCE else None


def _evidence(values: np.ndarray, labels: np.ndarray) -> float:
    """Give the G statistic of the label against five groups of rows: no history, and each quartile of the values."""
    has_history = ~np.isnan(values)
    if not has_history.any():
        return 0.0
    quartiles = np.quantile(values[has_history], [0.25, 0.5, 0.75])
    groups = np.where(has_history, 1 + np.searchsorted(quartiles, values), 0)
    observed = np.bincount(2 * groups + labels, minlength=10).reshape(5, 2)
    expected = observed.sum(axis=1, keepdims=True) * observed.sum(axis=0) / len(labels)
    return 2 * float(xlogy(observed, observed / expected.clip(min=1e-9)).sum())
