"""A raw row gets one score: from a file of any format, from a frame, and over HTTP."""

import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from adloom.features.encoding.frames import rows_of
from adloom.features.requests import deriving
from adloom.flows.steps.materialize import materialize
from adloom.infra.errors import DataRefused, UsageError
from adloom.serving.offline.batch import score_files
from adloom.trainers.metrics.probability import sigmoid

START = datetime(2026, 1, 1)
# A column's name, its kind, and its SQL. Some replace the raw column of their name, and some read an earlier one.
FORMULAS = [
    ("bid", "numeric", "bid / 100"),
    ("log_bid", "numeric", "LN(bid + 1)"),
    ("count", "numeric", "COALESCE(count, 0) * 2"),
    ("place", "categorical", "CONCAT(site, '-', count)"),
    ("site", "categorical", "UPPER(site)"),
    ("stem", "categorical", "LEFT(code, 2)"),
    ("bucket", "categorical", "big % 7"),
    ("is_dear", "categorical", "bid > 0.5"),
    ("hour", "numeric", "EXTRACT(hour FROM seen)"),
    ("user", "categorical", '"user" % 40'),
    ("band", "categorical", "CASE WHEN count IS NULL THEN 'none' WHEN count > 2 THEN 'many' ELSE 'few' END"),
    ("parts", "lists", "STRING_TO_ARRAY(path, '/')"),
]
PLAIN = {"bid": "numeric", "count": "numeric", "site": "categorical", "code": "categorical", "tags": "lists"}


def raw_rows(random, count):
    def some_missing(values):
        return [None if random.random() < 0.1 else value for value in values]

    def joined(mark):
        return [mark.join(random.choice(list("abcd"), random.integers(1, 4), replace=False)) for _ in range(count)]

    return pl.DataFrame(
        {
            "bid": some_missing(random.lognormal(3, 1, count).round(int(random.integers(3))).tolist()),
            "count": some_missing(random.integers(6, size=count).tolist()),
            "site": some_missing(random.choice(["news", "Shop", "7", "NA"], count).tolist()),
            "code": random.choice(["85123", "85099B", "22423", "007"], count).tolist(),
            "big": (2**60 + random.integers(50, size=count)).tolist(),
            "seen": [START + timedelta(minutes=int(minute)) for minute in random.integers(2000, size=count)],
            "user": some_missing(random.integers(60, size=count).tolist()),
            "tags": some_missing(joined("|")),
            "path": joined("/"),
        }
    )


def write(folder, name, rows):
    if name.endswith(".jsonl"):
        return folder.write(name, rows.write_ndjson())
    return folder.write(name, rows)


def draw_project(folder, random):
    """Gives the renamed columns, by their names in the project."""
    derive, inputs = {}, {name: kind for name, kind in PLAIN.items() if random.random() < 0.6}
    for name, kind, sql in FORMULAS:
        if random.random() < 0.5:
            derive[name], inputs[name] = sql, kind
    inputs = inputs or PLAIN
    old_names = {name: f"old {name}" for name in ("bid", "site", "user", "tags") if random.random() < 0.4}
    rows = raw_rows(random, 600).with_columns(
        t=pl.Series([START + timedelta(minutes=5 * row) for row in range(600)]), y=random.integers(2, size=600)
    )
    source = "rows" + random.choice([".csv", ".parquet", ".jsonl"])
    write(folder, source, rows.rename(old_names))
    folder.write("events.parquet", rows.select("user", "t", "y", price="bid"))
    users = raw_rows(random, 30).select("bid", "site", "tags").with_row_index("user")
    folder.write("users.parquet", users.rename({"bid": "age", "site": "country", "tags": "likes"}))
    windows = {"clicks": {"sum": "y", "window": "6h"}, "paid": {"mean": "price"}, "idle": {"time_since_last": "*"}}
    views = {
        "users": {
            "source": "users.parquet",
            "entity": "user",
            "numeric": ["age"],
            "categorical": ["country"],
            "lists": ["likes"],
        },
        "activity": {"source": "events.parquet", "entity": "user", "timestamp": "t", "aggregate": windows},
    }
    views = {name: view for name, view in views.items() if random.random() < 0.6}
    model = {
        "source": {"path": source, "rename": {old: new for new, old in old_names.items()}, "derive": derive},
        "label": "y",
        "timestamp": "t",
        "features": list(views),
        "train": {"epochs": 2, "l2": 0, "numeric_l2": 0, "learning_rate": 0.02, "refit": False, "optimizer": "adam"},
        "model": {"hidden": [8], "dim": 4, "buckets": 8, "min_count": 1},
        **{kind: [name for name in inputs if inputs[name] == kind] for kind in ("numeric", "categorical", "lists")},
    }
    folder.configure(now="data", features=views, models={"m": model})
    return old_names


def over_http(folder, rows, context=None, status=200):
    response = folder.serve().post("/v1/models/m/predict", json={"rows": rows, "context": context or {}})
    assert response.status_code == status, response.text
    return response.json()["scores" if status == 200 else "error"]


def from_file(model, path):
    return pl.concat(score_files(model, str(path)))["score"].to_list()


def force(folder):
    assert folder.train().outcome == "trained"
    report = folder.promote(force=True)
    assert report.outcome == "promoted", report.reasons


@pytest.mark.parametrize("seed", range(10))
def test_files_frames_and_requests_agree_on_any_project(folder, seed):
    random = np.random.default_rng(seed)
    old_names = draw_project(folder, random)
    force(folder)
    model, rows = folder.load(), raw_rows(random, 40)
    renamed = rows.rename(old_names)
    expected = model.predict(rows)
    assert np.ptp(expected) > 0.01  # so that agreeing says something
    requests = json.loads(renamed.write_json())
    found = {
        "pandas": model.predict(renamed.to_pandas()),
        "Arrow": model.predict(renamed.to_arrow()),
        "a frame of each row": [model.predict(row)[0] for row in rows.iter_slices(1)],
        "one request": over_http(folder, requests),
        "a request for each row": [over_http(folder, [row])[0] for row in requests],
        "all in the context": [over_http(folder, [{}], row)[0] for row in requests],
        "over another's context": over_http(folder, requests, json.loads(rows.write_json())[0]),
    }
    for ending in (".csv", ".parquet", ".jsonl"):
        found[ending] = from_file(model, write(folder, f"new{ending}", renamed))
    for way, scores in found.items():
        assert scores == pytest.approx(expected, abs=1e-5), way


@pytest.fixture(scope="module")
def shipped(new_folder, clicks):
    folder = new_folder()
    rows = clicks().with_columns(x=(pl.col("x") * 100).round(), age=pl.lit(99.0))
    folder.write("sizes.csv", pl.DataFrame({"c": [f"c{i}" for i in range(5)], "size": range(5), "age": range(5)}))
    derive = {"x": "x / 100", "loud": "COALESCE(noise, 0.5) * 10"}
    view = {"source": "sizes.csv", "entity": "c", "numeric": ["size", "age"]}
    folder.model(rows, "rows.csv", top={"features": {"sizes": view}}, numeric=["x", "loud"], features=["sizes"])
    project = folder.root / "adloom.yaml"
    project.write_text(project.read_text().replace("source: rows.csv", f"source: {{path: rows.csv, derive: {derive}}}"))
    assert folder.ship().outcome == "promoted"
    return folder


def by_hand(folder, **inputs):
    """The network's score for inputs that are already derived and looked up."""
    bundle = folder.load().bundle
    frame = pl.DataFrame({name: [float(value)] for name, value in inputs.items()})
    return pytest.approx(sigmoid(next(bundle.logits(rows_of(frame, bundle.fields))))[0], abs=1e-5)


def all_ways(folder, row):
    model, frame = folder.load(), pl.DataFrame([row])
    return [model.predict(frame), from_file(model, folder.write("one.csv", frame)), over_http(folder, [row])]


def test_a_raw_row_is_derived_once_whichever_way_it_comes(shipped):
    expected = by_hand(shipped, x=1.505, loud=2, size=3, age=3)
    assert all_ways(shipped, {"x": 150.5, "noise": 0.2, "c": "c3"}) == [expected] * 3


def test_a_client_may_send_a_derived_input_that_has_its_own_name(shipped):
    expected = by_hand(shipped, x=1.5, loud=7, size=3, age=3)
    assert all_ways(shipped, {"x": 150, "loud": 7, "c": "c3"}) == [expected] * 3
    mixed = over_http(shipped, [{"loud": 7}, {"noise": 0.7}, {}], {"x": 150, "noise": 0.7, "c": "c3"})
    assert [[score] for score in mixed] == [expected] * 3


def test_a_row_may_bring_a_feature_unless_training_ignored_a_column_of_that_name(shipped):
    expected = by_hand(shipped, x=1.5, loud=5, size=0, age=4)
    assert all_ways(shipped, {"x": 150, "noise": None, "c": "c4", "size": 0, "age": 0}) == [expected] * 3


def test_a_row_without_a_time_gets_the_features_that_are_online(shipped):
    row, path = {"x": 150, "noise": 0.2, "c": "c3"}, shipped.root / "sizes.csv"
    before = path.read_text()
    path.write_text(before.replace("c3,3,3", "c3,0,0"))
    assert all_ways(shipped, row) == [by_hand(shipped, x=1.5, loud=2, size=3, age=3)] * 3
    materialize(shipped.project)
    assert all_ways(shipped, row) == [by_hand(shipped, x=1.5, loud=2, size=0, age=0)] * 3
    path.write_text(before)
    materialize(shipped.project)


def test_what_cannot_be_derived_is_refused_by_row_and_column(shipped):
    good = {"x": 1, "noise": 0.2, "c": "c1"}
    assert 'rows[1] has no "noise", from which "loud"' in over_http(shipped, [good, {"x": 1, "c": "c1"}], status=422)
    for bad in ("0.4 USD", [1], {"a": 1}):
        assert 'rows[2]: "x" is' in over_http(shipped, [good, good, good | {"x": bad}], status=422)
    with pytest.raises(DataRefused, match=r'line 3: "x / 100" fails'):
        from_file(shipped.load(), shipped.write("bad.csv", "x,noise,c\n1,0.2,c1\n0.4 USD,0.2,c1\n"))
    with pytest.raises(DataRefused, match='no column "noise"'):
        shipped.load().predict(pl.DataFrame([good]).drop("noise"))


def test_a_model_describes_the_raw_columns_that_it_takes(shipped):
    described = shipped.serve().get("/v1/models/m").json()
    kinds = {name: about["kind"] for name, about in described["inputs"].items()}
    assert kinds == {"x": "numeric", "noise": "numeric", "c": "categorical"} and described["derived"]["x"] == "x / 100"


def test_parity_stops_a_version_whose_requests_are_not_derived(folder, clicks, monkeypatch):
    folder.model(clicks().with_columns(pl.col("x") * 100))
    monkeypatch.setattr(deriving.Deriver, "__call__", lambda self, request: request)
    report = folder.ship("source.derive={x: x / 100}")
    assert report.outcome == "rolled_back" and "differ from its offline scores" in report.reasons[0]


@pytest.mark.parametrize("sql", ["EXTRACT(day FROM NOW()) + x", "x + y"])
def test_an_input_that_depends_on_what_a_request_cannot_know_is_refused(folder, clicks, sql):
    with pytest.raises(UsageError, match=r"reads the clock|made from the label"):
        folder.model(clicks(300)).train(f"source.derive.x={sql}")


@pytest.mark.parametrize("sql", ["x - AVG(x)", "LAG(x) OVER (ORDER BY t)"])
def test_sql_that_reads_other_rows_is_refused(folder, clicks, sql):
    report = folder.model(clicks(300)).train(f"source.derive.x={sql}")
    assert report.outcome == "refused" and "reads other rows" in report.reasons[0]
