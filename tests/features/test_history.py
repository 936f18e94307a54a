from collections import defaultdict
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adloom.features.history.affinity import PARTNERS, replay_affinity
from adloom.features.history.choice import choose_rule
from adloom.features.history.log import Log
from adloom.features.history.replay import DAY_US, replay
from adloom.features.history.tables import key_hashes

DAY = timedelta(days=1)
HOUR_US = DAY_US // 24


def written_out(times, labels, keys, key, known_until):
    """One key's statistics, from the rows up to a time."""
    known = times <= known_until
    own = known & (keys == key)
    if not key or not own.any():
        return [np.nan] * 11
    ages = (times[known].max() - times[own]) / DAY_US
    overall = (labels[known].sum() + 0.5) / (known.sum() + 1)
    weights = [0.5 ** (ages / half_life) for half_life in (0.5, 2, 14)]
    rates = [(weight @ labels[own] + 5 * overall) / (weight.sum() + 5) / overall for weight in weights]
    all_ages = (times[known].max() - times[known]) / DAY_US
    all_positives = [0.5 ** (all_ages / half_life) @ labels[known] for half_life in (0.5, 2, 14)]
    shares = [weight @ labels[own] / (total or 1) for weight, total in zip(weights, all_positives, strict=True)]
    since_positive = min(ages[labels[own] == 1], default=np.nan)
    return [ages.max(), ages.min(), since_positive, weights[0].sum(), weights[2].sum(), *rates, *shares]


rows = st.lists(st.tuples(st.integers(0, 150), st.integers(0, 1), st.integers(0, 4)), min_size=1, max_size=40)


@given(rows, st.sampled_from([0, 5, 30]))
def test_a_row_sees_what_was_known_at_the_last_update_before_it(rows, delay_hours):
    hours, labels, keys = map(np.array, zip(*rows, strict=True))
    times = hours * HOUR_US
    replayed = replay(Log.of(times, labels, DAY, timedelta(hours=delay_hours)), keys.astype(np.uint64))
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
    replayed = replay(Log.of(np.arange(8) * DAY_US, np.ones(8, int), DAY, timedelta(0)), keys, most_keys=3)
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

    log = Log.of(np.arange(len(ad)) * (10 * DAY_US // len(ad)), labels, DAY, timedelta(0))
    rule = choose_rule(log, list(ids), hashes_of)
    assert (rule.tracked if rule else ()) == expected


def affinity_written_out(positives, user, ad):
    """From the (user, ad) pairs of the positive rows so far, oldest first."""
    ads_of, users_of = defaultdict(list), defaultdict(list)
    for each_user, each_ad in positives:
        if each_user and each_ad and each_ad not in ads_of[each_user][-PARTNERS:]:
            ads_of[each_user].append(each_ad)
            users_of[each_ad].append(each_user)
    ads, users = ads_of[user][-PARTNERS:], users_of[ad][-PARTNERS:]
    if not ads or not users:
        return [np.nan, np.nan]
    paths = sum(
        (len(users_of[other_ad]) * len(ads_of[other_user])) ** -0.5
        for other_ad in ads
        for other_user in users
        if other_ad != ad and other_user != user and other_ad in ads_of[other_user][-PARTNERS:]
    )
    return [paths / len(ads), paths / len(users)]


@pytest.mark.parametrize("ids", [6, 40])  # with 40, the partners overflow what an id remembers
def test_affinity_counts_the_paths_that_were_known_at_the_last_update(ids):
    random = np.random.default_rng(ids)
    count = ids * 50
    user, ad = random.integers(ids, size=(2, count)).astype(np.uint64)  # 0 is missing
    times = random.permutation(count) * (5 * DAY_US // count)
    labels = (random.random(count) < 0.7).astype(np.int8)
    by_row, graph = replay_affinity(Log.of(times, labels, DAY, timedelta(hours=3)), user, ad)
    at_the_end = graph.affinities(user, ad)

    def positives(until):
        return [(user[row], ad[row]) for row in times.argsort() if labels[row] and times[row] <= until]

    updates = times.max() - np.arange(10) * DAY_US
    for row in range(0, count, ids // 2):
        known = positives(updates[updates < times[row]].max() - 3 * HOUR_US)
        np.testing.assert_allclose(by_row[row], affinity_written_out(known, user[row], ad[row]), rtol=1e-5)
        expected = affinity_written_out(positives(times.max()), user[row], ad[row])
        np.testing.assert_allclose(at_the_end[row], expected, rtol=1e-5)


def test_past_the_limit_the_same_ids_have_no_partners_in_training_as_in_serving():
    user, ad = np.random.default_rng(0).integers(1, 9, size=(2, 500)).astype(np.uint64)
    log = Log.of(np.arange(500) * HOUR_US, np.ones(500, np.int8), DAY, timedelta(0))
    by_row, graph = replay_affinity(log, user, ad, most_keys=5)
    is_left_out = (user > 5) | (ad > 5)
    assert np.array_equal(np.isnan(graph.affinities(user, ad)[:, 0]), is_left_out)
    assert np.array_equal(np.isnan(by_row[-100:, 0]), is_left_out[-100:])


def test_ids_that_never_meet_twice_are_related_by_whom_they_share():
    random = np.random.default_rng(0)
    user, ad = np.divmod(random.permutation(400 * 400)[:20_000], 400)
    labels = (random.random(len(ad)) < np.where(user % 10 == ad % 10, 0.9, 0.03)).astype(np.int8)
    ids = {"user": user, "ad": ad}
    log = Log.of(np.arange(len(ad)) * (10 * DAY_US // len(ad)), labels, DAY, timedelta(0))
    rule = choose_rule(log, list(ids), lambda key: key_hashes([ids[name].astype(np.uint64) + 1 for name in key]))
    assert rule.related == ("user", "ad") and rule.tracked == (("user",), ("ad",))
