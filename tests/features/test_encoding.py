import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adloom.features.encoding.fitting import add_new_keys, fit_encoder
from adloom.features.encoding.frames import rows_of
from adloom.features.encoding.scales import SCALES
from adloom.features.rows import Examples, Ragged, Rows, open_shard, write_shard
from adloom.features.settings import Fields
from adloom.features.sources.columns import LABEL


def scaled(kind, training, values, buckets=4, clicks=None):
    fields, frame = Fields(numeric=("x",)), pl.DataFrame({"x": training}, {"x": pl.Float64})
    frame = frame.with_columns(pl.Series(LABEL, np.zeros(len(frame)) if clicks is None else clicks))
    encoder = fit_encoder(frame.lazy(), len(frame), fields, SCALES[kind], [buckets], 1, 100)
    return encoder.encode(rows_of(pl.DataFrame({"x": values}, {"x": pl.Float64}), fields)).numeric[:, 0]


def ids(training, values, min_count=1, cap=1000):
    fields = Fields(categorical=("a", "b"))
    frame = pl.DataFrame({"a": training, "b": training})
    encoder = fit_encoder(frame.lazy(), len(frame), fields, SCALES["norm"], [], min_count, cap)
    return encoder.encode(rows_of(pl.DataFrame({"a": values, "b": values}), fields)).categorical, encoder


def test_missing_unseen_and_zero_are_three_different_things_in_each_field():
    found, _ = ids(["0", "0", "x", "x", "rare"], [None, "new", "0", "x", "rare"], min_count=2)
    assert len(set(found[:4].ravel())) == 8
    assert (found[4] == found[1]).all()
    assert np.isnan(scaled("autodis", [0, 1], [None, 0])).tolist() == [True, False]


@pytest.mark.parametrize(
    ("training", "alike"),
    [
        (["true", "false"], [["true", "1", "t", "Y", "yes"], ["false", "0", "f", "N", "no"], ["2", "new"]]),
        (["t", "f", "1", "0", "true"], [["true", "1", "t"], ["false", "0", "f"], ["new"]]),
        (["f", "m"], [["f"], ["false", "0", "new"]]),
        (["0", "1", "2"], [["1"], ["true", "new"]]),
        (["1.50", "0.25"], [["1.5", "1.50", "1.500000000"], ["0.25", "0.250"], ["15", "1.05", "new"]]),
        (["1.5", "free"], [["1.5", "1.50"], ["new"]]),
        (["1.1", "1.10", "1.2"], [["1.1"], ["1.10"], ["1.2"], ["1.20", "new"]]),
        (["1.1", "1.9"], [["1.1"], ["1.10", "new"]]),
    ],
)
def test_spellings_share_an_id_only_where_the_field_shows_them_to_be_one_value(training, alike):
    for field in (0, 1):
        groups = [set(ids(training, spellings)[0][:, field]) for spellings in alike]
        assert [len(group) for group in groups] == [1] * len(alike) and len(set.union(*groups)) == len(alike)


def test_a_grown_encoder_keeps_its_aliases():
    _, old = ids(["1.50"], ["1.50"])
    fields, rows = Fields(categorical=("a", "b")), pl.DataFrame({name: ["1.5", "1.50", "new"] for name in "ab"})
    grown, _ = add_new_keys(old, rows.lazy(), min_count=1, cap=1000)
    found = grown.encode(rows_of(rows, fields)).categorical
    assert grown.vocabularies == (4, 4) and found.tolist() == [[2, 6], [2, 6], [3, 7]]


def test_a_capped_vocabulary_keeps_the_commonest_keys_and_hashes_the_tail():
    keys = [str(i) for i in range(500)]
    found, encoder = ids(keys + keys[:90], keys, cap=100)
    assert np.diff(encoder.starts).tolist() == [101, 101]
    assert len(set(found[:90, 0])) == 90
    assert len(set(found[90:, 0])) == 10 and not set(found[90:, 0]) & set(found[:90, 0])


@given(st.lists(st.floats(), min_size=1, max_size=40), st.lists(st.floats(allow_nan=False), min_size=1, max_size=20))
def test_the_quantile_scale_is_monotone_and_stays_in_the_unit_range(training, values):
    found = scaled("autodis", training, sorted(values))
    assert (np.diff(found) >= -1e-6).all() and found.min() >= 0 and found.max() <= 1


def test_ties_do_not_eat_the_range_of_the_quantile_scale():
    assert np.diff(scaled("autodis", [0] * 990 + list(range(1, 11)), [1, 10]))[0] > 0.4


def test_each_baseline_scale_follows_its_formula():
    training, values = np.arange(101.0), np.array([-5, 0, 24, 26, 60, 100, 1e300])
    assert scaled("norm", training, values) == pytest.approx(np.clip(values / 100, 0, 1))
    assert scaled("edd", training, values).tolist() == np.clip(values // 25, 0, 3).tolist()
    assert np.bincount(scaled("efd", training**3, training**3).astype(int)).tolist() == [26, 25, 25, 25]
    above_two = np.arange(3.0, 101)
    assert (scaled("ld", training, above_two) - np.floor(np.log(above_two) ** 2) == 3).all()


def test_tree_cuts_fall_where_the_click_rate_changes():
    training = np.arange(1000.0)
    assert scaled("td", training, [0, 299, 300, 999], 2, training >= 300).tolist() == [0, 0, 1, 1]


@given(st.lists(st.lists(st.integers(0, 9), max_size=3), min_size=1, max_size=12), st.data())
def test_a_shard_gives_back_any_choice_of_its_rows(tmp_path_factory, lists, data):
    values = np.array([value for items in lists for value in items], np.int32)
    ragged = Ragged.of_lengths([len(items) for items in lists], values, values.astype(np.float32))
    numeric = np.arange(len(lists), dtype=np.float32)[:, None]
    whole = Examples(Rows(numeric, np.zeros((len(lists), 0), np.int32), (ragged,)), ragged, numeric[:, 0])
    cut, folder = data.draw(st.integers(0, len(lists))), tmp_path_factory.mktemp("shard") / "s"
    write_shard([whole[:cut], whole[cut:]], folder)
    chosen = data.draw(st.lists(st.integers(0, len(lists) - 1), max_size=8))
    found = open_shard(folder)[np.array(chosen, int)]
    assert found.rows.numeric[:, 0].tolist() == found.weights.tolist() == chosen
    for own in (found.labels, found.rows.lists[0]):
        assert [part.tolist() for part in np.split(own.values, own.offsets[1:])][:-1] == [lists[i] for i in chosen]
