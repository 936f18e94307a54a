"""What ships has learnt every row and knows its ids' history, and the gate tells a refresh from a change."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from adloom.features.encoding.hashing import hash_column
from adloom.features.history.tables import History
from adloom.features.sources.columns import LABEL
from adloom.flows.steps.history import training_examples
from adloom.trainers import job

DAY = 2000  # rows
QUICK = {"epochs": 3}


def fading_hits(days, seed=0):
    """Simulated: twenty items appear each day, and are clicked far more on their first two days than later."""
    random = np.random.default_rng(seed)
    day = np.arange(days * DAY) // DAY
    age = random.integers(6, size=len(day))
    item = (day - age) * 20 + random.integers(20, size=len(day))
    return pl.DataFrame(
        {
            "t": np.datetime64("2026-01-01", "us") + np.arange(len(day)) * (86_400_000_000 // DAY),
            "item": [f"i{number}" for number in item],
            "x": random.normal(size=len(day)).round(3),
            "y": (random.random(len(day)) < np.where(age < 2, 0.6, 0.1)).astype(np.int8),
        }
    )


def hits_model(folder, rows):
    return folder.model(rows, timestamp="t", numeric=["x"], categorical=["item"], train=QUICK)


def findings(folder):
    return {finding.check: finding for finding in folder.registry.runs("m", 1)[0].verdict.findings}


def test_history_tells_new_and_fading_items_tomorrow_and_requests_get_the_same_scores(folder):
    rows = fading_hits(11)
    tomorrow = rows.tail(DAY)
    assert hits_model(folder, rows.head(10 * DAY)).ship().outcome == "promoted"
    scores = folder.load().predict(tomorrow)
    best = roc_auc_score(tomorrow["y"], tomorrow["item"].str.slice(1).cast(int) >= 9 * 20)
    assert roc_auc_score(tomorrow["y"], scores) > best - 0.02
    answer = folder.client.post("/v1/models/m/predict", json={"rows": tomorrow.head(50).select("item", "x").to_dicts()})
    np.testing.assert_allclose(answer.json()["scores"], scores[:50], atol=1e-5)

    # The champion is judged with its own history, though the challenger has none.
    assert folder.ship("history=false").outcome == "rejected"
    assert folder.load().bundle.manifest.recipe.history is None
    assert roc_auc_score(tomorrow["y"], folder.load().predict(tomorrow)) < best - 0.05
    first, second = (version.auc for version in folder.registry.versions("m"))
    assert folder.registry.runs("m", 1)[0].verdict.gain.value == pytest.approx(second - first, abs=1e-6)


def with_two_new_ads(rows):
    """The last 2,000 rows, all in the holdout, are of two ads that are clicked 60% and 1% of the time."""
    random = np.random.default_rng(1)
    is_good = random.random(2000) < 0.5
    newest = rows.tail(2000).with_columns(
        c=pl.Series(np.where(is_good, "good", "bad")),
        y=pl.Series(random.random(2000) < np.where(is_good, 0.6, 0.01)).cast(pl.Int8),
    )
    return pl.concat([rows.head(-2000), newest])


@pytest.mark.parametrize("task", ["click", "segments"])
def test_the_shipped_version_knows_ids_that_only_its_holdout_has(folder, clicks, task):
    rows = with_two_new_ads(clicks(20_000)).with_columns(
        t=pl.col("t").min() + pl.duration(seconds=pl.int_range(20_000))
    )
    if task == "segments":
        rows = rows.with_columns(y=pl.concat_list(pl.when(y=1).then(pl.lit("buyers")).otherwise(pl.lit("others"))))
    folder.model(rows, timestamp="t", task=task, train=QUICK).train()
    probes = pl.DataFrame({"x": [0.0, 0.0], "c": ["good", "bad"]})
    good, bad = folder.load().predict(probes).reshape(2, -1)[:, 0]
    assert good > 0.4 and bad < 0.15
    assert folder.registry.version("m", 1).fitted_until == rows["t"].max().replace(tzinfo=UTC)

    unlearnt = folder.train("split.learn_holdout=false")
    good, bad = folder.load().predict(probes).reshape(2, -1)[:, 0]
    assert good == pytest.approx(bad)
    assert unlearnt.metrics == folder.registry.version("m", 1).metrics  # so those came from before it learnt them


def test_weights_that_the_last_pass_has_ruined_are_not_shipped(folder, clicks, monkeypatch):
    monkeypatch.setattr(job, "CONTINUING_RATE", 3000)
    assert folder.model(clicks(6000), timestamp="t").ship().outcome == "rejected"
    assert not findings(folder)["shipped_weights"].passed


def test_a_refresh_ships_on_evidence_that_would_not_do_for_a_change(new_folder, clicks):
    rows = clicks(4500)
    outcomes = []
    for change in ([], ["train.seed=1"]):
        folder = new_folder().model(rows.head(4000), timestamp="t", gate={"margin": 1e-6})
        folder.ship()
        folder.write("rows.parquet", rows)
        outcomes.append(folder.ship(*change))
    refresh, change = outcomes
    assert refresh.outcome == "promoted" and "a refresh" in refresh.reasons[0]
    assert change.outcome != "promoted" and "against version 1" in change.reasons[0]


@pytest.mark.parametrize("column", ["y", "item"])
def test_a_day_that_is_scrambled_so_as_to_pass_the_data_checks_is_not_learnt(folder, column):
    rows = fading_hits(21)
    hits_model(folder, rows.head(20 * DAY)).ship()
    scrambled = rows.tail(DAY).with_columns(pl.col(column).shuffle(seed=0))
    folder.write("rows.parquet", pl.concat([rows.head(20 * DAY), scrambled]))
    assert folder.ship().outcome == "rejected"
    assert [check for check, finding in findings(folder).items() if not finding.passed] == ["newest_rows"]


def test_a_rare_label_gets_a_holdout_that_can_decide(folder, clicks):
    rows = clicks(30_000)
    is_kept = np.random.default_rng(2).random(len(rows)) < 0.018
    folder.model(rows.with_columns(y=pl.col("y") * is_kept), timestamp="t")
    assert folder.ship("split.holdout=0.1").outcome == "inconclusive"
    report = folder.ship()
    assert report.outcome == "promoted" and report.metrics["rows"] > 6000
    assert folder.registry.champion("m").fitted_until > datetime(2026, 1, 21, tzinfo=UTC)


def test_evaluate_counts_the_rows_that_a_version_may_have_learnt(folder, clicks):
    rows = clicks(3000)
    folder.model(rows.head(2000), timestamp="t").train()
    folder.write("all.parquet", rows)
    assert folder.json("evaluate", "m", "all.parquet", "--version", "latest")["rows_in_training_period"] == 2000


def test_the_time_to_score_includes_looking_up_the_history(folder, monkeypatch):
    looked_up = []
    add_to = History.add_to
    monkeypatch.setattr(History, "add_to", lambda self, rows: looked_up.append(len(rows)) or add_to(self, rows))
    hits_model(folder, fading_hits(6)).ship("gate.max_scoring_ms=1000")
    assert 100 in looked_up


def test_against_a_refresh_the_champion_has_the_history_that_it_would_keep(new_folder):
    rows = fading_hits(12)
    gains = []
    for change in ([], ["train.seed=1"]):
        folder = hits_model(new_folder(), rows.head(10 * DAY))
        folder.ship()
        folder.write("rows.parquet", rows)
        folder.ship(*change)
        gains.append(folder.registry.runs("m", 1)[0].verdict.gain.value)
    refresh, change = gains
    assert refresh > 0.05 and abs(change) < 0.02


def test_a_training_row_has_the_unseen_id_until_its_key_has_a_history(folder):
    hits_model(folder, fading_hits(6)).train()
    bundle = folder.load().bundle
    recipe = bundle.manifest.recipe
    history = {name: [None, 1.0, None] for name in recipe.history.columns}
    frame = pl.DataFrame({"x": 0.0, "item": ["i1", "i1", None], LABEL: 1, **history})
    ids = training_examples(recipe, bundle.encoder, ["score"], frame).rows.categorical[:, 0]
    assert list(ids) == list(bundle.encoder.ids_in(0, hash_column(pl.Series(["never met", "i1", None]))))
    assert len(set(ids)) == 3
