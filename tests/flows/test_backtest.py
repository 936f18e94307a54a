from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from adloom.flows.backtest.backtest import backtest
from adloom.flows.backtest.runs import run_times
from adloom.flows.project.schedule import Schedule
from adloom.infra.errors import UsageError

DAY = 1440  # rows, one a minute


def at(day, hour=0):
    return datetime(2026, 1, day, hour, tzinfo=UTC)


def write_days(folder, rows, **section):
    for number, day in enumerate(rows.iter_slices(DAY), 1):
        folder.write(f"data/{number}.parquet", day)
    model = {"source": "data/", "label": "y", "timestamp": "t", "numeric": ["x"], "categorical": ["c"]}
    return folder.configure(models={"m": model | {"train": {"epochs": 3}} | section})


def test_a_day_is_scored_by_the_version_that_a_real_run_would_have_trained_the_night_before(folder, new_folder, clicks):
    rows = clicks(5 * DAY)
    result = write_days(folder, rows).json("backtest", "m", "--days", 1)
    real = write_days(new_folder(), rows.head(4 * DAY))
    real.train()
    last_day = rows.tail(DAY)
    (day,) = result["days"]
    assert (day["day"], day["rows"], day["versions"]) == ("2026-01-05", DAY, [1])
    assert day["auc"] == pytest.approx(roc_auc_score(last_day["y"], real.load().predict(last_day)), abs=1e-4)
    assert "2026-01-05" in (folder.root / "backtest-m.html").read_text()
    assert not folder.registry.versions("m") and not folder.registry.runs("m", 10)


def test_a_refused_delivery_leaves_the_champion_serving_and_tells_no_webhook(folder, clicks, webhook):
    rows = clicks(7 * DAY)
    is_sixth_day = pl.col("t").dt.day() == 6
    write_days(folder, rows.with_columns(x=pl.when(~is_sixth_day).then("x")))
    result = backtest(folder.project, "m", 2)
    assert [run.report.outcome for run in result.runs] == ["promoted", "refused"]
    assert [day.versions for day in result.days] == [[1], [1]]
    assert webhook.texts == []


def test_a_run_during_the_day_serves_the_rows_after_it(folder, clicks):
    write_days(folder, clicks(5 * DAY), schedule="0 6 * * *", gate={"margin": 0.1})
    result = backtest(folder.project, "m", 1)
    assert [run.at for run in result.runs] == [at(4, 6), at(5, 6)]
    assert (result.days[0].versions, result.days[0].metrics["rows"]) == ([1, 2], DAY)


def test_days_whose_labels_may_still_change_are_not_scored(folder, clicks):
    write_days(folder, clicks(6 * DAY), label_delay="1d")
    (day,) = backtest(folder.project, "m", 1).days
    assert (day.start, day.metrics["rows"]) == (at(5), DAY)


def test_the_first_run_is_the_last_one_before_the_first_day():
    assert run_times(None, at(10), at(12)) == [at(10), at(11)]
    assert run_times(Schedule(cron="0 3 * * 1"), at(10), at(13)) == [at(5, 3), at(12, 3)]
    assert len(run_times(Schedule(every=timedelta(hours=1)), at(10), at(11))) == 24


def test_a_model_without_a_timestamp_cannot_be_backtested(folder, clicks):
    with pytest.raises(UsageError, match="needs a `timestamp`"):
        backtest(folder.model(clicks(100)).project, "m", 3)
