"""A feed of daily files, and what may go wrong with the next one."""

import shutil
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from adloom.features.sources.columns import TIME, training_columns
from adloom.features.sources.snapshot import FILE
from adloom.features.validation.drift import DriftChecks
from adloom.flows.operations.acceptance import accept_run
from adloom.flows.steps.materialize import materialize
from adloom.infra.errors import DataRefused, UsageError

DAY = 1440
DAMAGE = {
    'share missing of "x"': lambda day: day.with_columns(x=pl.lit(None, pl.Float64)),
    'typical size of "x"': lambda day: day.with_columns(pl.col("x") * 100),
    "label rate is 0,": lambda day: day.with_columns(y=0),
    "repeated rows": lambda day: pl.concat([day, day]),
    "cut short": lambda day: day.head(DAY // 3),
    'usual value of "c"': lambda day: day.with_columns(pl.col("c").str.to_uppercase()),
}


@pytest.fixture(scope="module")
def days(clicks):
    return list(clicks(DAY * 13).iter_slices(DAY))


@pytest.fixture
def feed(folder, days):
    for number, day in enumerate(days[:10]):
        folder.write(f"data/{number:02}.parquet", day)
    folder.configure(
        models={"m": {"source": "data", "label": "y", "timestamp": "t", "numeric": ["x"], "categorical": ["c"]}}
    )
    assert folder.check().outcome == "trained"
    return folder


@pytest.mark.parametrize("words", DAMAGE)
def test_one_bad_day_cannot_hide_among_good_ones(feed, days, words):
    feed.write("data/10.parquet", DAMAGE[words](days[10]))
    report = feed.check()
    assert report.outcome == "refused" and any(words in line and "2026-01-11" in line for line in report.reasons)
    feed.write("data/11.parquet", days[11])
    assert feed.check().outcome == "refused"  # nor behind a newer one


@pytest.mark.parametrize(
    ("until", "is_judged"),
    [
        (None, True),
        (datetime(2026, 1, 11, 6, tzinfo=UTC), False),
        (datetime(2026, 1, 11, 23, 59, 59, 999_999, tzinfo=UTC), True),
    ],
)
def test_a_day_that_the_period_ends_inside_is_not_held_to_a_whole_days_volume(feed, until, is_judged):
    rows = feed.rows()
    morning = rows.tail(DAY).head(DAY // 4).with_columns(pl.col(TIME) + timedelta(days=1), pl.col(FILE) + 1)
    rows = pl.concat([rows, morning])
    table = feed.project.settings.models["m"].table
    drift = DriftChecks(feed.registry, "model m", table, training_columns(table, {}, "binary"), files=[], until=until)
    checks = drift.checks(rows.lazy(), len(rows))
    assert any(check.check == "rows" and "2026-01-11" in check.place for check in checks) == is_judged


def test_a_past_day_that_is_rewritten_with_as_many_rows_is_judged_again(feed, days):
    feed.write("data/04.parquet", days[4].with_columns(pl.col("x") * 100))
    assert any("typical size" in line and "2026-01-05" in line for line in feed.check().reasons)


def test_a_file_delivered_twice_is_refused_and_cannot_be_accepted(feed):
    shutil.copy(feed.root / "data/03.parquet", feed.root / "data/03 (1).parquet")
    assert "is a copy of" in feed.check().reasons[0]
    with pytest.raises(UsageError, match="more than drift"):
        accept_run(feed.project, feed.registry.runs("m", 1)[0].id, "why not", False)


def test_ordinary_drift_and_a_holiday_are_reported_and_pass(feed, days):
    busy = pl.concat([days[10].with_columns(pl.col("x") * 1.2 + 0.3 + i / 1e4) for i in range(3)])
    feed.write("data/10.parquet", busy)
    assert feed.check().outcome == "trained"
    unusual = {check.check for check in feed.registry.runs("m", 1)[0].checks if check.unusual}
    assert {"rows", "share above the usual median"} <= unusual


@pytest.mark.parametrize(("once", "next_day"), [(False, "trained"), (True, "refused")])
def test_accepting_a_change_makes_it_normal_or_lets_it_pass_once(feed, days, once, next_day):
    in_cents = DAMAGE['typical size of "x"']
    feed.write("data/10.parquet", in_cents(days[10]))
    reasons, run = feed.check().reasons, feed.registry.runs("m", 1)[0].id
    assert f"adloom accept {run}" in reasons[-2]
    accept_run(feed.project, run, "prices are in cents now", once)
    assert feed.check().outcome == "trained"
    feed.write("data/11.parquet", in_cents(days[11]))
    assert feed.check().outcome == next_day
    assert "in cents" in feed.registry.events("m", 1)[0].reason


@pytest.mark.parametrize("words", ['typical size of "x"', "cut short", 'usual value of "c"'])
def test_a_single_file_is_held_to_the_last_one_accepted(folder, clicks, words):
    assert folder.model(clicks(DAY)).check().outcome == folder.model(clicks(DAY, seed=1)).check().outcome == "trained"
    assert words in " ".join(folder.model(DAMAGE[words](clicks(DAY, seed=2))).check().reasons)


def test_a_change_of_unit_in_a_view_never_reaches_the_online_store(folder):
    users = pl.DataFrame({"id": range(200), "income": range(1000, 1200)})
    folder.configure(features={"v": {"source": "v.parquet", "entity": "id", "numeric": ["income"]}})
    folder.write("v.parquet", users), materialize(folder.project)
    folder.write("v.parquet", users.with_columns(pl.col("income") / 1000))
    with pytest.raises(DataRefused, match="typical size"):
        materialize(folder.project)
    assert folder.serve().post("/v1/features/v", json={"keys": [0]}).json()["rows"] == [{"income": 1000}]


def test_keys_that_stop_matching_a_view_are_refused(folder, clicks):
    folder.write("v.parquet", pl.DataFrame({"id": range(2000), "age": range(2000)}))
    views, rows = {"features": {"v": {"source": "v.parquet", "entity": "id", "numeric": ["age"]}}}, clicks(2000)
    assert folder.model(rows.with_row_index("id"), top=views, features=["v"]).check().outcome == "trained"
    assert (
        "share with features"
        in folder.model(rows.with_row_index("id", 1500), top=views, features=["v"]).check().reasons[0]
    )


def test_users_own_expectations_apply_by_their_great_expectations_names(folder):
    def checked(name, **arguments):
        return folder.model(
            "x,c,y\n1,1,0\n-2,2,1\n3,1,0\n", "a.csv", expectations=[{f"expect_{name}": arguments}]
        ).check()

    assert checked("column_values_to_be_in_set", column="c", value_set=[1, 2]).outcome == "trained"
    assert checked("column_values_to_be_between", column="x", min_value=0, mostly=0.5).outcome == "trained"
    assert "a.csv, line 3" in checked("column_values_to_be_between", column="x", min_value=0).reasons[0]
    assert "it is 3" in checked("column_max_to_be_between", column="x", max_value=2.5).reasons[0]
    with pytest.raises(UsageError, match='Did you mean "expect_column_values_to_be_between"'):
        checked("column_value_to_be_between", column="x")
