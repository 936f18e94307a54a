from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adloom.features.history.choice import choose_keys
from adloom.features.history.replay import DAY_US, Log, replay
from adloom.features.history.tables import key_hashes

DAY = timedelta(days=1)
HOUR_US = DAY_US // 24


def written_out(times, labels, keys, key, known_until):
    """One key's statistics, from the rows up to a time."""
    known = times <= known_until
    own = known & (keys == key)
    if not key or not own.any():
        return [np.nan] * 8
    ages = (times[known].max() - times[own]) / DAY_US
    overall = (labels[known].sum() + 0.5) / (known.sum() + 1)
    weights = [0.5 ** (ages / half_life) for half_life in (0.5, 2, 14)]
    rates = [(weight @ labels[own] + 5 * overall) / (weight.sum() + 5) / overall for weight in weights]
    since_positive = min(ages[labels[own] == 1], default=np.nan)
    return [ages.max(), ages.min(), since_positive, weights[0].sum(), weights[2].sum(), *rates]


rows = st.lists(st.tuples(st.integers(0, 150), st.integers(0, 1), st.integers(0, 4)), min_size=1, max_size=40)


@given(rows, st.sampled_from([0, 5, 30]))
def test_a_row_sees_what_was_known_at_the_last_update_before_it(rows, delay_hours):
    hours, labels, keys = map(np.array, zip(*rows, strict=True))
    times = hours * HOUR_US
    replayed = replay(Log.of(times, labels), keys.astype(np.uint64), DAY, timedelta(hours=delay_hours))
    updates = times.max() - np.arange(10) * DAY_US
    for row, time in enumerate(times):
        known_until = updates[updates < time].max() - delay_hours * HOUR_US
        expected = written_out(times, labels, keys, keys[row], known_until)
        np.testing.assert_allclose(replayed.by_row[row], expected, rtol=1e-5, atol=1e-6)
    assert list(replayed.keys) == sorted(set(keys) - {0})
    for key, statistics in zip(replayed.keys, replayed.by_key, strict=True):
        np.testing.assert_allclose(statistics, written_out(times, labels, keys, key, times.max()), rtol=1e-5, atol=1e-6)


def test_past_the_limit_the_longest_idle_keys_are_forgotten_in_training_as_in_serving():
    keys = np.array([1, 2, 3, 4, 5, 6, 1, 6], np.uint64)
    replayed = replay(Log.of(np.arange(8) * DAY_US, np.ones(8, int)), keys, DAY, timedelta(0), most_keys=3)
    assert list(replayed.keys) == [1, 5, 6]
    assert np.isnan(replayed.by_row[6]).all() and not np.isnan(replayed.by_row[7]).any()


@pytest.mark.parametrize(("strength", "expected"), [(0, ()), (1, (("user",), ("ad",), ("user", "ad")))])
def test_only_ids_and_pairs_that_tell_of_the_label_are_chosen(strength, expected):
    random = np.random.default_rng(0)
    user, ad = random.integers(150, size=(2, 40_000))
    tastes = random.normal(size=(150, 150))
    logits = strength * (random.normal(size=150)[ad] + 2 * tastes[user, ad])
    labels = (random.random(len(ad)) < 1 / (1 + np.exp(-logits))).astype(np.int8)
    ids = {"user": user, "ad": ad, "slot": ad % 3, "request": np.arange(len(ad))}

    def hashes_of(key):
        return key_hashes([ids[name].astype(np.uint64) + np.uint64(1) for name in key])

    log = Log.of(np.arange(len(ad)) * (10 * DAY_US // len(ad)), labels)
    assert choose_keys(log, list(ids), hashes_of, DAY, timedelta(0)) == expected
