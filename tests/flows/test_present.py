"""Times that cannot be meant, and what may move the project's present."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from adloom.features.sources.columns import TIME
from adloom.flows.operations.acceptance import accept_run, accept_view
from adloom.flows.project.present import present
from adloom.flows.steps.materialize import materialize, refresh
from adloom.flows.steps.sources import period_of
from adloom.flows.steps.spec import ModelSpec
from adloom.infra.errors import DataRefused, UsageError

START = datetime(2011, 3, 1)
NEWEST = datetime(2011, 3, 5, 23, 59, tzinfo=UTC)
VIEW = {"source": "v.parquet", "entity": "id", "timestamp": "t", "ttl": "90d", "numeric": ["age"]}
MODEL = {"source": "data", "label": "y", "timestamp": "t", "numeric": ["x"]}
USERS = pl.DataFrame({"id": range(100), "age": range(100), "t": START})


@pytest.fixture(scope="module")
def rows(clicks):
    """Five days of 2011."""
    return clicks(7200).with_columns(pl.col("t") - (datetime(2026, 1, 1) - START), row=pl.int_range(pl.len()))


@pytest.fixture
def online(folder, rows):
    folder.write("data/a.parquet", rows)
    folder.write("v.parquet", USERS)
    folder.configure(now="data", features={"v": VIEW}, models={"m": MODEL})
    assert state(folder) == (NEWEST, 100)
    return folder


def state(folder, **options):
    (view,) = materialize(folder.project, **options)
    return view.as_of, view.entities


def with_time(rows, time, row=7, column="t"):
    return rows.with_columns(pl.when(pl.int_range(pl.len()) == row).then(time).otherwise(column).alias(column))


@pytest.mark.parametrize(
    "time", [datetime(2062, 3, 2), datetime(2026, 3, 2), datetime(2011, 8, 2), datetime(1970, 1, 1)]
)
def test_a_stray_time_in_a_models_source_is_named_and_moves_nothing(online, rows, time):
    online.write("data/a.parquet", with_time(rows, time))
    named = f'a.parquet, row 8: column "t" holds a time on {time:%F}'
    with pytest.raises(DataRefused, match=named):
        materialize(online.project)
    assert named in online.check().reasons[0]
    refresh(online.project, "v")
    assert state(online, needed={}) == (NEWEST, 100)
    assert present(online.project) == NEWEST

    excluding = MODEL | {"source": {"path": "data", "exclude": [f"{time:%F}"]}}
    online.configure(now="data", features={"v": VIEW}, models={"m": excluding})
    assert online.check().outcome == "trained"
    assert state(online) == (NEWEST, 100)


@pytest.mark.parametrize("now", ["data", "clock", "2011-03-06"])
@pytest.mark.parametrize("settings", [{}, {"label_delay": "1h"}, {"source": {"path": "data", "window": "9999d"}}])
def test_a_stray_time_is_refused_even_where_the_period_would_leave_it_out(folder, rows, now, settings):
    folder.write("data/a.parquet", with_time(rows, datetime(2062, 1, 1)))
    assert "row 8" in folder.configure(now=now, models={"m": MODEL | settings}).check().reasons[0]


@pytest.mark.parametrize("column", ["t", "made"])
@pytest.mark.parametrize("year", [2062, 2026])
def test_a_stray_time_in_a_view_is_named_and_moves_nothing(online, column, year):
    online.configure(now="data", features={"v": VIEW | {"created": "made"}}, models={"m": MODEL})
    users = USERS.with_columns(made="t")
    online.write("v.parquet", users)
    materialize(online.project)
    online.write("v.parquet", with_time(users, datetime(year, 1, 1), column=column))
    with pytest.raises(DataRefused, match=f'v.parquet, row 8: column "{column}" holds a time on {year}-01-01'):
        materialize(online.project)
    assert state(online, needed={}) == (NEWEST, 100)


def test_a_stray_time_in_a_label_log_is_named_and_does_not_move_the_cut_off(folder, rows):
    events = rows.filter(y=1).select("row", "t")
    folder.write("data/a.parquet", rows)
    folder.write("clicks.parquet", with_time(events, datetime(2026, 1, 1)))
    label = {"source": "clicks.parquet", "key": "row", "timestamp": "t", "within": "6h"}
    folder.configure(models={"m": MODEL | {"label": label}})
    assert period_of(ModelSpec(folder.project, "m")).end == events["t"].max().replace(tzinfo=UTC) - timedelta(hours=6)
    assert "clicks.parquet, row 8" in folder.check().reasons[0]


def test_a_far_time_can_be_accepted_and_one_in_the_future_cannot(folder, rows):
    folder.configure(now="data", models={"m": MODEL | {"source": {"path": "data", "window": "30d"}}})
    folder.write("data/a.parquet", with_time(rows, datetime(2062, 1, 1)))
    folder.check()
    with pytest.raises(UsageError, match="more than drift"):
        accept_run(folder.project, 1, "no", once=False)
    folder.write("data/a.parquet", with_time(rows, datetime(2011, 3, 25)))
    folder.check()
    accept_run(folder.project, 2, "the shop has opened again", once=False)
    assert folder.check().outcome == folder.check().outcome == "trained"
    assert present(folder.project) == datetime(2011, 3, 25, tzinfo=UTC)


def test_times_a_little_past_the_clock_pass_and_the_present_does_not_follow_them(folder, rows):
    ahead = datetime.now(UTC) + timedelta(hours=9) - NEWEST
    folder.write("data/a.parquet", rows.with_columns(pl.col("t") + ahead))
    assert folder.configure(now="data", models={"m": MODEL}).check().outcome == "trained"
    assert present(folder.project) <= datetime.now(UTC)


def test_a_fixed_present_after_the_clock_admits_times_up_to_it(folder, rows):
    folder.write("data/a.parquet", rows.with_columns(pl.col("t").dt.offset_by("60y")))
    folder.configure(now="2071-03-07", models={"m": MODEL | {"label_delay": "1d"}})
    assert folder.rows()[TIME].max() == datetime(2071, 3, 4, 23, 59, tzinfo=UTC)


def test_new_data_moves_the_present_only_if_it_passes_its_checks(online, rows):
    next_day = rows.head(1440).with_columns(pl.col("t") + timedelta(days=5))
    online.write("data/b.parquet", next_day.with_columns(pl.col("x") * 100))
    assert state(online) == (NEWEST, 100)
    online.write("data/b.parquet", next_day)
    assert state(online) == (NEWEST + timedelta(days=1), 100)


@pytest.mark.parametrize("now", ["clock", "2012-01-01", "2010-01-01"])
def test_a_present_at_which_most_entities_expire_is_refused_until_it_is_accepted(online, now):
    online.configure(now=now, features={"v": VIEW})
    with pytest.raises(DataRefused, match=r"(?s)would leave 0 of the view's 100 entities.*adloom accept v "):
        materialize(online.project)
    assert materialize(online.project, needed={}) == []
    assert online.json("features", "v", "7")["values"] == {"age": 7}
    accept_view(online.project, "v", "they are gone", once=False)
    assert state(online)[1] == 0
