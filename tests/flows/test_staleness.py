"""A champion's age is that of the newest row that it has learnt, wherever it shows."""

import re
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from adloom.flows.monitoring.checkup import check_up
from adloom.flows.monitoring.staleness import staleness
from adloom.flows.operations.status import describe_status, model_status
from adloom.flows.project.present import record_checked_newest
from adloom.infra.registry import tables, transitions
from adloom.infra.registry.alerts import open_alerts

DAY = timedelta(days=1)
LONG_AGO = datetime(2015, 6, 1, tzinfo=UTC)
LABEL_LOG = {"source": "clicks.csv", "key": "id", "timestamp": "t", "within": "10d"}


def crown(folder, fitted_until, holdout=0 * DAY, trained_ago=0 * DAY):
    """Put a champion with these times in the registry. It has no bundle, so nothing here can read a manifest."""
    registry = folder.registry
    run = registry.start_run("m")
    holdout_until = fitted_until and fitted_until + holdout
    version = registry.add_version("m", "key", "", {}, run, fitted_until=fitted_until, holdout_until=holdout_until)
    transitions.begin_rollout(registry, version, run)
    assert transitions.promote(registry, version, replaces=None, anchors=True, reason="")
    registry.write(tables.versions.update().values(created_at=datetime.now(UTC) - trained_ago))


def why_stale(folder):
    return staleness(folder.project, folder.registry, "m")


def age_in_days(folder):
    return model_status(folder.project, folder.registry, "m")["age_seconds"] / DAY.total_seconds()


def test_a_champion_that_was_just_trained_on_old_rows_is_stale_everywhere(folder, clicks):
    rows = clicks(2000).with_columns(t=pl.col("t").dt.offset_by("-11y"))
    folder.model(rows, timestamp="t", schedule="@daily", train={"epochs": 2, "refit": False})
    assert folder.ship().outcome == "promoted"
    newest = rows["t"].max().replace(tzinfo=UTC)
    age = pytest.approx((datetime.now(UTC) - newest).total_seconds(), abs=600)
    limit = (7 * DAY).total_seconds()

    status = model_status(folder.project, folder.registry, "m")
    assert (status["newest_row"], status["age_seconds"], status["max_age_seconds"]) == (newest, age, limit)
    assert status["stale"] and "days old, trained" in describe_status("m", status)
    check_up(folder.project, folder.registry, "m")
    (alert,) = open_alerts(folder.registry)
    assert alert.kind == "stale" and f"no row after {newest:%F %H:%M}" in alert.message

    metrics = dict(line.rsplit(" ", 1) for line in folder.client.get("/metrics").text.splitlines())
    assert float(metrics['adloom_champion_age_seconds{model="m"}']) == age
    assert float(metrics['adloom_champion_max_age_seconds{model="m"}']) == limit
    assert re.search(r"newest row \d,\d{3}\.\d days old", folder.client.get("/").text)
    assert f"{newest:%F %H:%M} UTC" in folder.client.get("/models/m").text


@pytest.mark.parametrize(
    ("settings", "holdout_days", "limit_days"),
    [
        ({}, 0, 7),
        ({}, 30, 37),
        ({"label_delay": "10d"}, 3, 20),
        ({"label": LABEL_LOG}, 0, 17),
        ({"monitor": {"max_age": "1d", "label_delay": "30d"}}, 2, 3),  # that delay is for live feedback alone
    ],
)
@pytest.mark.parametrize("days_beyond", [-0.1, 0.1])
def test_the_limit_allows_for_the_holdout_and_the_label_delay(
    folder, clicks, settings, holdout_days, limit_days, days_beyond
):
    folder.model(clicks(10), timestamp="t", schedule="@daily", **settings)
    crown(folder, datetime.now(UTC) - (limit_days + days_beyond) * DAY, holdout=holdout_days * DAY)
    assert bool(why_stale(folder)) == (days_beyond > 0)


def test_without_a_schedule_or_a_max_age_the_age_shows_and_raises_no_alert(folder, clicks):
    crown(folder.model(clicks(10), timestamp="t"), LONG_AGO)
    assert age_in_days(folder) > 3650 and why_stale(folder) is None


def test_without_a_timestamp_the_time_of_training_is_all_there_is(folder, clicks):
    crown(folder.model(clicks(10), schedule="@daily"), None, trained_ago=8 * DAY)
    assert age_in_days(folder) == pytest.approx(8, abs=0.01) and "trained 8.0 days ago" in why_stale(folder)


@pytest.mark.parametrize(("now", "days", "is_stale"), [("2015-05-01", 0, False), ("2015-06-10", 9, True)])
def test_a_fixed_present_decides_the_age_whatever_the_clock_says(folder, clicks, now, days, is_stale):
    folder.model(clicks(10), top={"now": f"{now}T00:00:00Z"}, timestamp="t", schedule="@daily")
    crown(folder, LONG_AGO, holdout=DAY, trained_ago=100 * DAY)
    assert age_in_days(folder) == days and bool(why_stale(folder)) == is_stale


def test_where_the_data_is_the_present_a_champion_ages_as_its_own_source_grows(folder, clicks):
    crown(folder.model(clicks(10), top={"now": "data"}, timestamp="t", schedule="@daily"), LONG_AGO, holdout=DAY)
    record_checked_newest(folder.registry, "another model", LONG_AGO + 900 * DAY)
    assert age_in_days(folder) == 1 and why_stale(folder) is None
    record_checked_newest(folder.registry, "m", LONG_AGO + 9 * DAY)
    assert "9.0 days old, and the limit is 8.0 days" in why_stale(folder)


def test_where_the_data_is_the_present_a_feed_that_stops_is_still_noticed(folder, clicks):
    folder.model(clicks(10), top={"now": "data"}, timestamp="t", schedule="@daily")
    crown(folder, LONG_AGO, trained_ago=8 * DAY)
    assert "trained 8.0 days ago" in why_stale(folder)
