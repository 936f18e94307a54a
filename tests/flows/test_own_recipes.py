"""The gate scores each version through its own recipe, and only on rows that it has not learnt from."""

import re

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from adloom.infra.errors import DataRefused
from adloom.serving.offline.batch import score_files
from adloom.serving.offline.evaluation import evaluate_files

OLD = "source.derive={x: x / 100}"
NEW = ("source.derive={x: 0 - x}", "categorical=[]")


def verdict_of(folder):
    return folder.registry.runs("m", 1)[0].verdict


def test_an_edit_to_derive_does_not_change_how_the_champion_is_scored(folder, clicks):
    rows = clicks(10_000).with_columns(pl.col("x") * 100)
    folder.model(rows, timestamp="t", split={"learn_holdout": False})
    assert folder.ship(OLD).outcome == "promoted"
    assert folder.ship(*NEW).outcome == "rejected"
    holdout = rows.tail(1000)
    old, new = (roc_auc_score(holdout["y"], folder.load(version=number).predict(holdout)) for number in (1, 2))
    assert verdict_of(folder).gain.value == pytest.approx(new - old, abs=1e-6)


def test_an_edit_to_derive_moves_no_row_across_a_split_by_hash(folder, clicks):
    folder.model(clicks(10_000).with_columns(pl.col("x") * 100))
    first = folder.ship(OLD)
    second = folder.ship(*NEW)
    assert second.outcome == "rejected" and f"on {first.metrics['rows']:,} rows" in second.reasons[0]
    assert verdict_of(folder).gain.value == pytest.approx(second.metrics["auc"] - first.metrics["auc"])


def test_the_champion_finds_a_column_that_has_been_renamed_and_is_not_scored_without_one(folder, clicks):
    rows = clicks(6000)
    folder.model(rows, timestamp="t").ship(OLD)
    folder.write("rows.parquet", rows.rename({"x": "x2"}))
    folder.ship("source.rename={x2: x}")
    assert abs(verdict_of(folder).gain.value) < 0.01
    folder.write("rows.parquet", rows.drop("x"))
    report = folder.ship("numeric=[noise]")
    assert report.outcome == "inconclusive" and 'input "x" is gone' in report.reasons[0]


def test_a_warm_start_notices_an_edit_to_derive(folder, clicks):
    rows = clicks(8000)
    folder.model(rows[:4000], timestamp="t", train={"epochs": 2, "warm_start": True}).ship(OLD)
    folder.write("rows.parquet", rows)
    folder.train(OLD)
    assert folder.load().bundle.manifest.lineage.continues == 1
    folder.train(NEW[0])
    assert folder.load().bundle.manifest.lineage.continues is None


def test_a_decimal_comma_belongs_to_the_file_and_not_to_the_model(folder, clicks):
    rows = clicks().select(pl.col("x").abs().round(2) * 4, "c", "y").with_columns(pl.col("x").round(2))
    folder.write("a.csv", rows.write_csv(separator=";", decimal_comma=True))
    folder.cli("init", "a.csv", "--label", "y", "--name", "m")
    folder.train("train.epochs=3")
    model, some = folder.load(), rows.head(50)
    expected = model.predict(some)
    assert np.ptp(expected) > 0.05
    files = {
        "b.csv": some.write_csv(separator=";", decimal_comma=True),
        "b.parquet": some,
        "b.jsonl": some.write_ndjson(),
        "plain.csv": some,
    }
    for name, content in files.items():
        scores = pl.concat(score_files(model, str(folder.write(name, content))))["score"]
        assert scores.to_numpy() == pytest.approx(expected, abs=1e-6), name
    with pytest.raises(DataRefused, match=r'line 2: column "x" holds "1\.25".*written like 1\.234,5'):
        list(score_files(model, str(folder.write("c.csv", "x;c\n1.25;c1\n"))))


def test_a_holdout_that_the_champion_trained_on_is_not_counted_as_unseen(folder, clicks):
    for name, seed in (("b", 1), ("c", 2), ("d", 3)):
        folder.write(f"{name}.parquet", clicks(3000, seed))
    folder.model(clicks(3000), "a.parquet", numeric=["x", "noise"], split={"holdout": "b.parquet"}).ship()
    half_seen = pl.concat([clicks(3000).sample(1000, seed=0, shuffle=True), clicks(1000, 4)])
    folder.write("renamed.csv", half_seen.with_columns(y=pl.col("y").shuffle(0)))
    report = folder.ship("source=c.parquet", "split.holdout=a.parquet")
    assert report.outcome == "inconclusive" and "never seen has 0 rows" in report.reasons[0]
    for holdout, unseen in (("renamed.csv", 1000), ("d.parquet", 3000)):
        report = folder.promote("source=c.parquet", f"split.holdout={holdout}", "gate.min_positives=9999")
        rows = re.search(r"never seen has ([\d,]+) rows", report.reasons[0])[1]
        assert int(rows.replace(",", "")) == pytest.approx(unseen, abs=10)


def test_rows_that_are_alike_by_chance_stay_in_the_holdout_and_copies_leave_it(folder, clicks):
    folder.write("new.parquet", clicks(1000, 1))
    folder.write("mixed.parquet", pl.concat([clicks(1000, 1), clicks(3000).head(500)]))
    folder.model(clicks(3000), categorical=["c"], split={"holdout": "new.parquet"})
    assert folder.train().metrics["rows"] == 1000
    mixed = folder.train("numeric=[x, noise]", "split.holdout=mixed.parquet")
    assert mixed.metrics["rows"] == pytest.approx(1000, abs=5)


@pytest.mark.parametrize("kind", ["log", "delay"])
def test_evaluate_leaves_out_and_counts_rows_whose_labels_may_yet_come(folder, clicks, kind):
    rows = clicks().with_row_index("id")
    events = rows.filter(pl.col("y") == 1).select("id", at=pl.col("t") + pl.duration(hours=5))
    events = events.filter(pl.col("at") <= rows["t"].max())
    rows = rows.with_columns(y=pl.col("id").is_in(events["id"].implode()).cast(pl.Int8))
    folder.write("log.parquet", events)
    log = {"label": {"source": "log.parquet", "key": "id", "timestamp": "at", "within": "6h"}}
    folder.model(rows, timestamp="t", **(log if kind == "log" else {"label_delay": "6h"})).train()
    known = events["at"].max() if kind == "log" else rows["t"].max()
    day = rows.tail(1000)
    mature = day.filter(pl.col("t") <= pl.lit(known) - pl.duration(hours=6))
    metrics = evaluate_files(folder.load(), str(folder.write("day.parquet", day)))
    assert (metrics["rows"], metrics["rows_left_out"]) == (len(mature), len(day) - len(mature))
    assert metrics["calibration"] == pytest.approx(folder.load().predict(mature).mean() / mature["y"].mean(), abs=1e-5)
    with pytest.raises(DataRefused, match="may still change"):
        evaluate_files(folder.load(), str(folder.write("hour.parquet", rows.tail(60))))
