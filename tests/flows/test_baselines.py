"""What the registry remembers of accepted data, under which settings, and what it must not hold."""

import json
import shutil
import sqlite3
from pathlib import Path

import polars as pl
import pytest

from adloom.features.settings import Table
from adloom.features.sources.columns import training_columns
from adloom.features.validation.baselines import MOST_SHAPINGS, Baselines
from adloom.features.validation.statistics import Reference, statistics_for
from adloom.flows.steps.materialize import materialize
from adloom.infra.errors import DataRefused

DAY = 1440
MODEL = {"source": "data", "label": "y", "timestamp": "t", "numeric": ["x"], "categorical": ["c"]}
OTHER_SETTINGS = {
    "a window": {"source": {"path": "data", "window": "7d"}},
    "a short window": {"source": {"path": "data", "window": "1d"}},
    "an exclusion": {"source": {"path": "data", "exclude": ["2026-01-02"]}},
    "a filter": {"source": {"path": "data", "where": "c <> 'c0'"}},
    "a derived column": {"source": {"path": "data", "derive": {"z": "noise * 2"}}, "numeric": ["x", "z"]},
    "an input derived anew": {"source": {"path": "data", "derive": {"x": "x * 7"}}},
    "another path": {"source": "data/*.parquet"},
}


@pytest.fixture(scope="module")
def days(clicks):
    return list(clicks(DAY * 12).iter_slices(DAY))


@pytest.fixture
def feed(folder, days):
    for number, day in enumerate(days[:10]):
        folder.write(f"data/{number:02}.parquet", day)
    assert not reasons(folder)
    return folder


def reasons(folder, **settings):
    return "\n".join(folder.configure(now="data", models={"m": MODEL | settings}).check().reasons)


def deliver_two_days_in_cents(folder, days):
    for number in (10, 11):
        folder.write(f"data/{number}.parquet", days[number].with_columns(pl.col("x") * 100))


def stored_text(folder):
    with sqlite3.connect(folder.root / ".adloom/registry.db") as registry:
        return "\n".join(registry.iterdump())


@pytest.mark.parametrize("name", OTHER_SETTINGS)
def test_a_run_with_other_settings_leaves_the_history_as_it_was(feed, days, name):
    assert not reasons(feed, **OTHER_SETTINGS[name])
    deliver_two_days_in_cents(feed, days)
    assert 'typical size of "x"' in reasons(feed)


@pytest.mark.parametrize("name", OTHER_SETTINGS)
def test_new_settings_are_held_to_the_history_that_applies(feed, days, name):
    deliver_two_days_in_cents(feed, days)
    assert 'typical size of "x"' in reasons(feed, **OTHER_SETTINGS[name])


def test_days_that_passed_without_a_column_are_judged_once_it_is_back(feed, days):
    deliver_two_days_in_cents(feed, days)
    assert not reasons(feed, numeric=[])
    assert 'typical size of "x"' in reasons(feed)


def test_many_shapings_neither_pile_up_nor_push_out_the_one_in_use(feed):
    (own,) = Baselines.load(feed.registry, "model m").baselines
    for window in range(3, 4 + MOST_SHAPINGS):
        assert not reasons(feed, source={"path": "data", "window": f"{window}d"})
    baselines = Baselines.load(feed.registry, "model m").baselines
    assert len(baselines) == MOST_SHAPINGS
    assert own in baselines


def test_an_edited_view_is_held_to_the_history_of_the_one_that_is_online(folder):
    users = pl.DataFrame({"id": range(200), "income": range(1000, 1200), "age": 30})
    view = {"source": "v.parquet", "entity": "id", "numeric": ["income"]}
    folder.configure(features={"v": view}).write("v.parquet", users)
    materialize(folder.project)
    folder.write("v.parquet", users.with_columns(pl.col("income") / 1000))
    with pytest.raises(DataRefused, match="typical size"):
        materialize(folder.configure(features={"v": view | {"numeric": ["income", "age"]}}).project)


def test_no_key_is_stored_in_the_registry_and_usual_keys_are_still_checked(folder, clicks):
    rows = clicks().with_columns(c="secret-" + pl.col("c"))
    folder.write("v.parquet", rows.select("c", "x", "t"))
    views = {"features": {"v": {"source": "v.parquet", "entity": "c", "timestamp": "t", "numeric": ["x"]}}}
    distinct = [{"expect_column_distinct_values_to_contain_set": {"column": "c", "value_set": ["secret-c0"]}}]
    assert folder.model(rows, top=views, expectations=distinct).check().outcome == "trained"
    materialize(folder.project)
    assert "secret-c1" not in stored_text(folder)
    assert "usual value" in folder.model(rows.with_columns(pl.col("c").str.reverse())).check().reasons[0]


def test_a_baseline_of_an_earlier_release_still_judges_and_loses_its_keys(folder, clicks):
    shutil.copytree(Path(__file__).parents[1] / "formats/2/state", folder.root / ".adloom")
    assert json.dumps(["c0", "c4"])[:-1] in stored_text(folder)

    def check(rows):
        folder.model(rows, "rows.csv")
        return "\n".join(folder.check().reasons)

    registry = folder.model(clicks(), "rows.csv").registry
    registry.set_note("baseline/model m", registry.note("baseline/model ctr"))
    assert "typical size" in check(clicks().with_columns(pl.col("x") * 100))
    assert "usual value" in check(clicks().with_columns(pl.col("c").str.to_uppercase()))
    assert "cut short" in check(clicks(1000))
    assert not check(clicks())
    assert not any('"c4"' in json.dumps(registry.note(f"baseline/model {name}")) for name in ("m", "ctr", "segments"))


def test_only_declared_columns_tell_whether_a_row_is_repeated(folder, clicks):
    once = folder.model(clicks(100), timestamp="t").rows()
    twice = pl.concat([once, once]).with_row_index("read for another version")
    table = Table(source="-", label="y", timestamp="t", numeric=["x"], categorical=["c"])
    columns = training_columns(table, {}, "binary")
    statistics = {statistic.name: statistic for statistic in statistics_for(twice.schema, columns, Reference())}
    assert twice.select(statistics["share of repeated rows"].expression).item() == 0.5
