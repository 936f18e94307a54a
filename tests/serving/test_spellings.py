"""A value scores alike however a file, a frame or a request spells it, and `predict` says when it cannot."""

import warnings
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from adloom.features.inputs.lists import as_items
from adloom.features.requests.respelling import respelled
from adloom.features.requests.rows import BadRow, RequestRows, as_sent
from adloom.features.settings import Fields, Source
from adloom.features.sources.columns import field_columns
from adloom.features.sources.derivation import Derivation
from adloom.features.sources.frames import read_frame
from adloom.infra.errors import DataRefused
from adloom.serving.offline.batch import score_files
from adloom.serving.offline.unseen import UnseenKeys

TYPED = {"is_app": [True, False], "floor": [Decimal("1.50"), Decimal("0.25")], "site": [7, 8], "slot": [3, 3]}


@pytest.fixture(scope="module")
def shipped(new_folder):
    random = np.random.default_rng(0)
    rows = pl.DataFrame({name: [values[i] for i in random.integers(2, size=600)] for name, values in TYPED.items()})
    rate = rows.select(0.1 + 0.3 * pl.col("is_app") + 0.3 * (pl.col("floor") > 1) + 0.2 * (pl.col("site") == 7))
    rows = rows.with_columns(y=random.random(600) < rate.to_series().to_numpy(), user=pl.int_range(600))
    folder = new_folder().model(
        rows,
        categorical=["is_app", "floor", "place", "user"],
        optional=["user"],
        train={"epochs": 2, "l2": 0, "learning_rate": 0.02, "refit": False, "optimizer": "adam"},
        model={"hidden": [8], "dim": 4},
    )
    derive = "source.derive={place: \"CONCAT(site, '/', slot)\"}"
    assert folder.train(derive, "source.null_values=[none]").outcome == "trained"
    assert folder.promote(derive, force=True).outcome == "promoted"
    return folder


def test_booleans_decimals_and_joined_keys_score_alike_in_every_spelling(shipped):
    model = shipped.load()
    expected = model.predict(pl.DataFrame(TYPED))
    for name in ("is_app", "floor", "site"):
        assert np.abs(model.predict(pl.DataFrame(TYPED | {name: ["new"] * 2})) - expected).min() > 1e-4
    for text in ("1,1.5,7,3\n0,0.25,8,3\n", "t,1.500,7.0,3.0\nf,0.250,8.0,3.0\n"):
        path = shipped.write("new.csv", "is_app,floor,site,slot\n" + text)
        assert pl.concat(score_files(model, str(path)))["score"].to_list() == pytest.approx(expected, abs=1e-6)
    rows = [{"is_app": 1, "floor": 1.5, "site": 7.0, "slot": "3"}, {"is_app": "N", "floor": 0.25, "site": 8, "slot": 3}]
    answer = shipped.serve().post("/v1/models/m/predict", json={"rows": rows})
    assert answer.json()["scores"] == pytest.approx(expected, abs=1e-5)


def test_a_version_reads_its_sources_null_markers_in_a_frame_and_in_a_request(shipped):
    model, row = shipped.load(), {"is_app": "none", "floor": 1.5, "site": 7, "slot": 3}
    expected = pytest.approx(model.predict(pl.DataFrame([row | {"is_app": None}])), abs=1e-6)
    assert model.predict(pl.DataFrame([row | {"is_app": "new"}])) != expected
    assert model.predict(pl.DataFrame([row])) == expected
    assert shipped.serve().post("/v1/models/m/predict", json={"rows": [row]}).json()["scores"] == expected


@pytest.mark.parametrize(("spelling", "text"), [("brackets", "['auto', 'food']"), ("^", "auto^food")])
def test_frames_and_requests_may_write_lists_and_nulls_as_the_source_does(spelling, text):
    source = Source(path="a.csv", lists={"likes": spelling}, null_values=("NULL",), rename={"tags": "likes"})
    rows = [{"tags": text, "site": "NULL"}, {"tags": "NULL", "site": "a"}]
    columns = field_columns(Fields(categorical=("site",), lists=("likes",)))
    typed = read_frame(pl.DataFrame(rows).to_pandas(), columns, Derivation.of(source), (), source)
    assert [(site, as_sent(likes)) for site, likes in typed.rows()] == [(None, ["auto", "food"]), ("a", [])]
    request = respelled(RequestRows(rows, context={"likes": text}), source)
    assert request.rows == [{"tags": ["auto", "food"], "site": None}, {"tags": None, "site": "a"}]
    assert request.context == {"likes": ["auto", "food"]} and rows[0]["tags"] == text


def test_a_request_may_weigh_its_keys_as_a_file_does():
    for sent in ({"a": 0.5}, [["a", 0.5]], [{"weight": 0.5, "key": "a"}], [{"key": "a", "value": 0.5}]):
        assert as_items(sent) == [("a", 0.5)]
    for sent in ([["a", "b"]], [{"key": "a"}], [["a", None]]):
        with pytest.raises(TypeError, match="a list of keys"):
            as_items(sent)


def test_a_list_that_is_cut_short_is_refused_in_a_frame_and_in_a_request():
    source, rows = Source(path="a.csv", lists={"likes": "brackets"}), [{"likes": "['a']"}, {"likes": "['a', 'b"}]
    with pytest.raises(DataRefused, match="Row 1 of the frame"):
        read_frame(pl.DataFrame(rows), field_columns(Fields(lists=("likes",))), Derivation(), (), source)
    with pytest.raises(BadRow, match=r"rows\[1\]"):
        respelled(RequestRows(rows, context={}), source)


def test_predict_warns_of_an_input_that_is_mostly_unseen_unless_it_always_is(shipped):
    model, rows = shipped.load(), pl.DataFrame(TYPED).sample(20, with_replacement=True, seed=0).with_row_index("user")
    with warnings.catch_warnings(action="error"):
        model.predict(rows)
    odd = rows.with_columns(is_app=pl.Series(["on"] * 12 + ["true"] * 4 + [None] * 4))
    with pytest.warns(UserWarning, match='75% of the values of "is_app" .* such as "on"'):
        model.predict(odd)
    unseen = UnseenKeys(model.bundle)
    list(score_files(model, str(shipped.write("odd.csv", odd)), unseen=unseen))
    assert len(unseen.warnings()) == 1


def test_the_command_warns_on_stderr_and_still_writes_every_score(shipped):
    shipped.write("odd.csv", "is_app,floor,site,slot\non,1.5,7,3\noff,1.5,7,3\n")
    done = shipped.cli("predict", "m", "odd.csv")
    assert '100% of the values of "is_app"' in done.stderr and len(done.stdout.splitlines()) == 3
