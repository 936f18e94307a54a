"""A value scores alike however a file, a frame or a request spells it, and `predict` says when it cannot."""

import warnings
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from adloom.serving.offline.batch import score_tables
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
    assert folder.train(derive).outcome == "trained"
    assert folder.promote(derive, force=True).outcome == "promoted"
    return folder


def test_booleans_decimals_and_joined_keys_score_alike_in_every_spelling(shipped):
    model = shipped.load()
    expected = model.predict(pl.DataFrame(TYPED))
    for name in ("is_app", "floor", "site"):
        assert np.abs(model.predict(pl.DataFrame(TYPED | {name: ["new"] * 2})) - expected).min() > 1e-4
    for text in ("1,1.5,7,3\n0,0.25,8,3\n", "t,1.500,7.0,3.0\nf,0.250,8.0,3.0\n"):
        path = shipped.write("new.csv", "is_app,floor,site,slot\n" + text)
        assert pl.concat(score_tables(model, str(path)))["score"].to_list() == pytest.approx(expected, abs=1e-6)
    rows = [{"is_app": 1, "floor": 1.5, "site": 7.0, "slot": "3"}, {"is_app": "N", "floor": 0.25, "site": 8, "slot": 3}]
    answer = shipped.serve().post("/v1/models/m/predict", json={"rows": rows})
    assert answer.json()["scores"] == pytest.approx(expected, abs=1e-5)


def test_predict_warns_of_an_input_that_is_mostly_unseen_unless_it_always_is(shipped):
    model, rows = shipped.load(), pl.DataFrame(TYPED).sample(20, with_replacement=True, seed=0).with_row_index("user")
    with warnings.catch_warnings(action="error"):
        model.predict(rows)
    odd = rows.with_columns(is_app=pl.Series(["on"] * 12 + ["true"] * 4 + [None] * 4))
    with pytest.warns(UserWarning, match='75% of the values of "is_app" .* such as "on"'):
        model.predict(odd)
    unseen = UnseenKeys(model.bundle)
    list(score_tables(model, str(shipped.write("odd.csv", odd)), unseen=unseen))
    assert len(unseen.warnings()) == 1


def test_the_command_warns_on_stderr_and_still_writes_every_score(shipped):
    shipped.write("odd.csv", "is_app,floor,site,slot\non,1.5,7,3\noff,1.5,7,3\n")
    done = shipped.cli("predict", "m", "odd.csv")
    assert '100% of the values of "is_app"' in done.stderr and len(done.stdout.splitlines()) == 3
