"""Small inputs that break training tools, each with its right result."""

import io
import shutil

import numpy as np
import polars as pl
import pytest

from adloom.features.sources.snapshot import scan_snapshot
from adloom.flows.steps.gate import rivals_of
from adloom.flows.steps.split import split_and_join
from adloom.flows.steps.validate import validate


def refusal(folder):
    report = folder.train()
    assert report.outcome == "refused" and folder.registry.versions("m") == []
    return "\n".join(report.reasons)


def parts_of(folder):
    model, scratch = folder.unrecorded()
    parts = split_and_join(model, scratch, validate(model, scratch, rivals_of(model)))
    return [scan_snapshot(part).collect() for part in (parts.training, parts.validation, parts.holdout)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        ("x,c,y\n", "no rows"),
        ("x,c,y\n,a,1\n,b,0\n", 'column "x" is empty in all 2 rows'),
        ("x,y\n1,1\n2,0\n", 'no column "c"'),
        ("x,c,y\n1,a,0\n2,b,0\n", "no positive row"),
        ("x,c,y\n1,a,1\n2,b,\n3,b,\n4,a,0\n", 'line 3: column "y" is empty'),
        ("x,c,y\n1,a,1\n2,b,2\n3,b,2\n4,a,0\n", "(2 of 4 rows)"),
    ],
)
def test_data_that_cannot_train_is_refused_with_its_cause(folder, text, cause):
    assert cause in refusal(folder.model(text, "rows.csv"))


def test_a_refusal_is_stored_with_every_check(folder):
    refusal(folder.model("x,c,y\n,a,1\n,b,0\n", "rows.csv"))
    failed = [(c.check, c.column) for c in folder.registry.runs("m", 1)[0].checks if not c.passed]
    assert failed == [("filled values", "x")]


@pytest.mark.parametrize("embedding", ["autodis", "autodis_paper", "td"])
def test_wild_numbers_train_and_give_finite_scores(folder, clicks, embedding):
    wild = np.resize([np.nan, np.inf, -np.inf, 1e300, -1.7e308, 1.7e308, 0], 600)
    rows = clicks(600).with_columns(wild=wild, constant=3)
    folder.model(rows, numeric=["x", "wild", "constant"], model={"numeric_embedding": embedding}).train()
    assert np.isfinite(folder.load().predict(rows)).all()


def test_a_holdout_with_one_class_gives_a_message_and_never_passes(folder, clicks):
    rows = clicks(1000).with_columns(y=pl.when(pl.int_range(pl.len()) < 850).then("y").otherwise(0))
    report = folder.model(rows, timestamp="t").train()
    assert report.metrics["auc"] is None and "both classes" in report.reasons[0]
    assert folder.promote().outcome == "inconclusive"


@pytest.mark.parametrize(("rows", "batch"), [(6, 128), (20, 128), (161, 128), (161, 1)])
def test_few_rows_and_a_last_batch_of_one_row_train(folder, clicks, rows, batch):
    frame = clicks(rows).with_columns(y=pl.int_range(pl.len()) % 2)
    extra = {"timestamp": "t"} if rows == 161 else {}
    assert folder.model(frame, **extra).train(f"train.batch_size={batch}", "train.epochs=1").outcome == "trained"
    assert np.isfinite(folder.load().predict(frame)).all()


@pytest.mark.parametrize("task", ["click", "segments"])
@pytest.mark.parametrize("inputs", [{"numeric": ["x"]}, {"categorical": ["c"]}, {"lists": ["c"]}])
def test_a_single_field_of_any_kind_trains(folder, clicks, task, inputs):
    metrics = folder.model(clicks(), task=task, **inputs).train().metrics
    assert metrics.get("auc", metrics.get("macro_auc")) > 0.62


def test_a_moved_project_scores_alike_in_a_new_process_with_its_data_gone_and_columns_shuffled(new_folder, clicks):
    folder, moved, rows = new_folder(), new_folder(), clicks(50, seed=1)
    folder.model(clicks()).train()
    expected = folder.load().predict(rows)
    for name in (".adloom", "adloom.yaml"):
        shutil.move(folder.root / name, moved.root)
    moved.write("new.csv", rows.select("noise", "c", "t", "x"))
    printed = moved.cli("predict", "m", "new.csv", "--version", "latest").stdout
    assert pl.read_csv(io.StringIO(printed))["score"].to_numpy() == pytest.approx(expected, abs=1e-6)


def test_a_version_still_scores_once_its_views_source_is_gone(folder, clicks):
    source = folder.write("v.parquet", pl.DataFrame({"c": ["c0", "c4"], "size": [1, 9]}))
    views = {"features": {"v": {"source": "v.parquet", "entity": "c", "numeric": ["size"]}}}
    folder.model(clicks(500), top=views, features=["v"]).train()
    expected = folder.load().predict(clicks(20))
    source.unlink()
    assert (folder.load().predict(clicks(20)) == expected).all()


def test_labels_that_the_holdout_or_the_training_lacks_are_left_out_and_counted(folder, clicks):
    row = pl.int_range(pl.len())
    label = pl.when(row < 50).then(pl.lit("old")).when(row > 950).then(pl.lit("new")).when(pl.col("y") == 1).then("c")
    metrics = folder.model(clicks(1000).with_columns(y=label), task="segments", timestamp="t").train().metrics
    assert (metrics["rows"], metrics["labels_unseen"]) == (100, 1)
    assert metrics["labels_left_out"] >= 1 and metrics["labels"] + metrics["labels_left_out"] == 6


def test_a_file_rewritten_with_the_same_size_is_new_data(folder, clicks):
    rows = clicks()
    before = folder.model(rows, "rows.csv").train()
    size = (folder.root / "rows.csv").stat().st_size
    assert folder.write("rows.csv", rows.with_columns(pl.col("y").reverse())).stat().st_size == size
    assert before.metrics["auc"] > 0.75 and folder.train().metrics["auc"] < 0.6  # those labels mean nothing
    assert len({version.fingerprint for version in folder.registry.versions("m")}) == 2


def test_no_row_changes_sides_when_the_file_grows_gains_an_input_or_has_labels_corrected(folder, clicks):
    rows = clicks(3000).with_columns(x=pl.col("x").round(1), n=pl.int_range(pl.len()))  # many equal rows
    assert folder.model(rows[:2000], weight="n").ship().outcome == "promoted"
    before = [set(part["_adloom_weight"]) for part in parts_of(folder)]
    corrected = rows.with_columns(y=pl.when(pl.col("n") % 5 == 0).then(1 - pl.col("y")).otherwise("y"))
    for inputs in ({"numeric": ["noise", "x"], "categorical": ["c"]}, {"categorical": ["x"]}):
        after = [set(part["_adloom_weight"]) for part in parts_of(folder.model(corrected, weight="n", **inputs))]
        assert [{n for n in part if n < 2000} for part in after] == before


def test_a_group_stays_on_one_side(folder, clicks):
    rows = clicks().with_columns(user=pl.int_range(pl.len()) % 300)
    training, validation, holdout = (set(p["_adloom_group"]) for p in parts_of(folder.model(rows, group="user")))
    assert holdout and validation and len(training) + len(validation) + len(holdout) == 300


def test_a_split_by_time_holds_out_the_newest_rows_and_never_cuts_an_instant(folder, clicks):
    rows = clicks().with_columns(pl.col("t").dt.truncate("1d")).sample(fraction=1, shuffle=True, seed=0)
    training, validation, holdout = (p["_adloom_time"] for p in parts_of(folder.model(rows, timestamp="t")))
    assert training.max() < validation.min() and validation.max() < holdout.min()


def test_files_named_for_the_holdout_never_train_even_inside_the_source_folder(folder, clicks):
    folder.write("data/test.parquet", clicks(500, seed=1))
    folder.model(clicks(1000), "data/train.parquet", split={"holdout": "data/test.parquet"})
    report = folder.train("source=data")
    assert report.metrics["rows"] == 500
    assert folder.load().bundle.manifest.epochs[0].rows < 1000
