"""Sources as they really come: where they are, how they are shaped, and where their labels are."""

import gzip
import json
from datetime import timedelta

import polars as pl
import pytest

from adloom.features.sources.columns import LABEL, TIME
from adloom.features.sources.reading import SourceFile
from adloom.infra.errors import DataRefused
from adloom.serving.offline.batch import score_files
from adloom.serving.offline.evaluation import evaluate_files


def test_files_of_one_source_may_differ_in_format_order_types_and_old_names(folder, clicks):
    rows = clicks(400).with_columns(pl.col("x").round())
    folder.write("data/a.csv", rows[:100].select("y", "c", "x"))
    folder.write("data/b.parquet", rows[100:200].with_columns(pl.col("x").cast(pl.Int32), pl.col("y").cast(pl.Boolean)))
    folder.write("data/c.jsonl.gz", gzip.compress(rows[200:300].write_ndjson().encode()))
    folder.write("data/_SUCCESS", ""), folder.write("data/.hidden/e.csv", "junk")
    folder.model(rows[300:].rename({"x": "old"}), "data/d.parquet")
    read = folder.rows("source={path: data, rename: {old: x}}")
    assert read.select("x", "c", LABEL).rows() == rows.select("x", "c", "y").rows()
    assert len(folder.rows("source=data/[ab].*")) == 200


def test_hive_partitions_are_columns(folder, clicks):
    rows = clicks(600).with_columns(c=pl.col("c") + "/é")
    rows.write_parquet(folder.root / "data", partition_by="c")
    for file in (folder.root / "data").rglob("*.parquet"):
        pl.read_parquet(file, hive_partitioning=False).drop("c", strict=False).write_parquet(file)
    assert sorted(folder.model(rows).rows("source=data").select("c", "x").rows()) == sorted(
        rows.select("c", "x").rows()
    )


def test_json_lines_keep_large_ids_and_lists_and_name_a_bad_line(folder):
    lines = [
        {"x": 1, "c": 9007199254740993, "t": ["a", 2], "y": True},
        {"x": 2.5, "c": 7.0, "t": {"b": 3}, "y": 0},
        {"y": 1},
    ]
    text = "\n\n".join(map(json.dumps, lines))
    read = folder.model(text, "a.jsonl", numeric=["x"], categorical=["c"], lists=["t"]).rows()
    assert read.select("x", "c").rows() == [(1, "9007199254740993"), (2.5, "7"), (None, None)]
    assert [[tuple(item.values()) for item in row] for row in read["t"].to_list()] == [
        [("a", 1), ("2", 1)],
        [("b", 3)],
        [],
    ]
    for bad, message in (
        ('\n{"x": "1 USD", "y": 0}', 'line 6: column "x"'),
        ('\n{"x": ', "line 6: not one JSON object"),
    ):
        folder.write("a.jsonl", text + bad)
        with pytest.raises(DataRefused, match=message):
            folder.rows()


def test_a_source_in_s3_is_listed_by_prefix_or_glob_and_fetched_again_when_it_changes(folder, clicks, s3):
    for key, seed in (("log/a.csv", 0), ("log/b.csv", 1), ("log-old/c.csv", 2), ("log/_meta.csv", 3)):
        s3.put_object(Bucket="ads", Key=key, Body=clicks(100, seed).write_csv())
    folder.model(clicks(10))
    assert len(folder.rows("source=s3://ads/log")) == 200 and len(folder.rows("source=s3://ads/*/[ac].csv")) == 200
    s3.put_object(Bucket="ads", Key="log/a.csv", Body=clicks(100, 5).write_csv())
    assert folder.rows("source=s3://ads/log/a.csv")["x"].to_list() == clicks(100, 5)["x"].to_list()


def test_sql_derives_and_filters_text_files_and_scoring_still_gives_every_row(folder, clicks):
    rows = clicks(1000).with_columns(n=pl.int_range(pl.len()), code=pl.lit("007"))
    source = {
        "path": "a.csv",
        "derive": {"z": "x * 2 + n / 2", "d": "upper(c) || code"},
        "where": "n > 9 AND code = '007' AND c NOT LIKE '%4'",
    }
    folder.model(rows, "a.csv", numeric=["z"], categorical=["d"], train={"epochs": 1})
    folder.configure(
        models={
            "m": folder.project.settings.models["m"].model_dump(exclude_defaults=True, mode="json") | {"source": source}
        }
    )
    kept, read = rows.filter(pl.col("n") > 9, pl.col("c") != "c4"), folder.rows()
    assert read["z"].to_list() == pytest.approx((kept["x"] * 2 + kept["n"] / 2).to_list())
    assert read["d"].to_list() == [f"{c.upper()}007" for c in kept["c"]]
    folder.train()
    assert sum(map(len, score_files(folder.load(), str(folder.root / "a.csv")))) == 1000


def test_a_window_reads_only_the_files_that_it_needs_and_excluded_days_are_left_out(folder, clicks, monkeypatch):
    rows = clicks(1440 * 6)
    for day, frame in enumerate(rows.iter_slices(1440)):
        folder.write(f"data/{day}.parquet", frame)
    folder.model(rows, top={"now": "data"}, timestamp="t")
    source = "source={path: data, window: 3d, exclude: [2026-01-05]}"
    folder.rows(source)
    opened, raw = set(), SourceFile.raw
    monkeypatch.setattr(SourceFile, "raw", lambda self, wanted: opened.add(self.path.name) or raw(self, wanted))
    assert sorted(set(folder.rows(source)[TIME].dt.day())) == [3, 4, 6]
    assert opened == {"2.parquet", "3.parquet", "4.parquet", "5.parquet"}


def test_a_stale_feed_is_refused(folder, clicks):
    with pytest.raises(DataRefused, match="max_age is 48 hours"):
        folder.model(clicks(), timestamp="t").rows("source.max_age=2d")


def test_a_split_may_be_by_duration(folder, clicks):
    report = folder.model(clicks(), timestamp="t", split={"holdout": "6h", "validation": "2h"}).train()
    assert report.metrics["rows"] == 360 and folder.load().bundle.manifest.epochs[0].rows == 4000 - 480


def test_clicks_from_a_later_log_label_their_rows_and_the_newest_hours_are_left_out(folder, clicks):
    rows = clicks().with_columns(id=pl.int_range(pl.len()))
    delay = pl.duration(minutes=pl.col("id") % 420)  # some come after the six hours
    log = rows.filter(y=1).select("id", t=pl.col("t") + delay).filter(pl.col("t") <= rows["t"].max())
    folder.write("clicks.csv", pl.concat([log, rows[:50].select("id", t=pl.col("t") - timedelta(seconds=1))]))
    label = {"source": "clicks.csv", "key": "id", "timestamp": "t", "within": "6h"}
    read = folder.model(rows.drop("y"), timestamp="t", label=label).rows()
    mature = rows.filter(pl.col("t") <= log["t"].max() - timedelta(hours=6))
    assert read[LABEL].to_list() == (mature["y"] * (mature["id"] % 420 <= 360)).to_list()
    folder.train()
    assert evaluate_files(folder.load(), str(folder.root / "rows.parquet"))["auc"] > 0.75


def test_label_delay_leaves_out_the_newest_rows(folder, clicks):
    assert len(folder.model(clicks(), timestamp="t", label_delay="6h").rows()) == 4000 - 360


def test_a_long_table_becomes_a_row_per_entity_and_absent_entities_are_negatives(folder):
    folder.write("users.parquet", pl.DataFrame({"id": range(4), "age": [20, 30, 40, 50]}))
    views = {"features": {"users": {"source": "users.parquet", "entity": "id", "numeric": ["age"]}}}
    folder.model("id,y\n0,a\n1,b\n0,b\n0,a\n", "a.csv", top=views, task="segments", numeric=[], features=["users"])
    assert folder.rows().select("id", LABEL).rows() == [("0", ["a", "b"]), ("1", ["b"])]
    assert folder.rows("label_entities=users").select("id", LABEL).rows()[2:] == [("2", []), ("3", [])]
