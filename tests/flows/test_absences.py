"""What does not arrive: days, a label log's hours, and a view's entities."""

import re
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from adloom.features.sources.columns import LABEL, TIME
from adloom.features.validation.volume import least_for_slice, least_for_whole
from adloom.flows.operations.acceptance import accept_run, accept_view
from adloom.flows.operations.views import entity_values
from adloom.flows.steps.materialize import materialize, refresh
from adloom.infra.errors import DataRefused, UsageError
from adloom.infra.registry.alerts import open_alerts

MONDAY = datetime(2026, 6, 1)
MODEL = {"source": "data", "label": "y", "timestamp": "t", "numeric": ["x"]}
COUNTS = {"source": "data", "entity": "id", "timestamp": "t", "aggregate": {"n": {"count": "*", "window": "3d"}}}


def day_of(number, rows=240, hours=(0, 24)):
    """Simulated impressions, evenly spread over some hours of a day."""
    random = np.random.default_rng(number)
    seconds = np.linspace(hours[0] * 3600, hours[1] * 3600, rows, endpoint=False)
    times = [MONDAY + timedelta(days=number, seconds=int(second)) for second in seconds]
    columns = {"x": random.normal(size=rows), "y": (random.random(rows) < 0.4).astype(int)}
    return pl.DataFrame({"t": times, "id": np.arange(rows) % 20, "row": number * 10**6 + np.arange(rows), **columns})


def deliver(folder, numbers, **shape):
    for number in numbers:
        folder.write(f"data/{number:03}.parquet", day_of(number, **shape))


def reasons(folder):
    return "\n".join(folder.check().reasons)


def accept_last_run(folder, once=False):
    accept_run(folder.project, folder.registry.runs("m", 1)[0].id, "intended", once)


def suggested_exclusion(message):
    return [re.search(r"exclude: \[\[(\S+), (\S+)\]\]", message).groups()]


@pytest.mark.parametrize("has_history", [True, False])
def test_missing_days_are_refused_by_name_until_they_are_excluded(folder, has_history):
    folder.configure(models={"m": MODEL})
    deliver(folder, range(10))
    if has_history:
        assert not reasons(folder)
    deliver(folder, [12])
    message = reasons(folder)
    assert "2026-06-11 to 2026-06-12" in message
    source = {"path": "data", "exclude": [list(pair) for pair in suggested_exclusion(message)]}
    assert not reasons(folder.configure(models={"m": MODEL | {"source": source}}))


def test_a_few_stragglers_do_not_stand_for_a_day(folder):
    folder.configure(models={"m": MODEL})
    deliver(folder, [*range(10), 11])
    deliver(folder, [10], rows=3)
    assert "lacks the rows of 2026-06-11" in reasons(folder)


def test_missing_days_never_reach_a_window_and_accepting_the_view_lets_them_pass(folder):
    folder.configure(now="data", features={"v": COUNTS})
    deliver(folder, range(10))
    materialize(folder.project)
    before = entity_values(folder.project, "v", ("0",), None)
    deliver(folder, [12])
    with pytest.raises(DataRefused, match=r"(?s)2026-06-11 to 2026-06-12.*adloom accept v "):
        materialize(folder.project)
    refresh(folder.project, "v")
    assert "adloom accept v " in open_alerts(folder.registry)[0].message
    assert entity_values(folder.project, "v", ("0",), None) == before == {"n": 36}
    assert folder.json("accept", "v", "--reason", "an outage")["view"] == "v"
    materialize(folder.project)
    assert entity_values(folder.project, "v", ("0",), None) == {"n": 12}
    assert "an outage" in folder.registry.events("view v", 1)[0].reason
    with pytest.raises(UsageError, match="no refusal"):
        accept_view(folder.project, "v", "again", once=False)


def test_weekends_pass_and_do_not_excuse_two_working_days(folder):
    folder.configure(models={"m": MODEL})
    deliver(folder, [day for day in range(19) if day % 7 < 5])
    assert not reasons(folder)
    deliver(folder, [21])
    assert not reasons(folder)
    deliver(folder, [24])
    assert "2026-06-23 to 2026-06-24" in reasons(folder)


def test_a_monthly_feed_passes_until_a_month_is_missing(folder):
    folder.configure(models={"m": MODEL})
    firsts = [(date(2026, month, 1) - MONDAY.date()).days for month in range(6, 13)]
    deliver(folder, firsts[:5])
    assert not reasons(folder)
    deliver(folder, firsts[6:])
    assert "2026-10-02 to 2026-11-30" in reasons(folder)


@pytest.mark.parametrize("once", [False, True])
def test_an_accepted_gap_excuses_the_next_unless_it_was_accepted_once(folder, once):
    folder.configure(models={"m": MODEL})
    deliver(folder, [*range(10), 12])
    assert reasons(folder)
    accept_last_run(folder, once)
    assert not reasons(folder)
    deliver(folder, [13, 14, 17])
    assert ("2026-06-16 to 2026-06-17" in reasons(folder)) == once


@pytest.mark.parametrize("lost", [4, 9])
def test_an_accepted_day_that_disappears_is_refused_but_the_oldest_may_go(folder, lost):
    folder.configure(models={"m": MODEL})
    deliver(folder, range(10))
    assert not reasons(folder)
    (folder.root / "data/000.parquet").unlink()
    assert not reasons(folder)
    (folder.root / f"data/{lost:03}.parquet").unlink()
    assert f"2026-06-{lost + 1:02}, where it had some before" in reasons(folder)


def test_a_gap_before_the_window_is_no_fault(folder):
    folder.configure(now="data", models={"m": MODEL | {"source": {"path": "data", "window": "5d"}}})
    deliver(folder, [*range(6), *range(8, 16)])
    assert not reasons(folder)


def with_log(folder, rows, events, **source):
    folder.write("data/rows.parquet", rows.drop("y"))
    folder.write("clicks.parquet", events.select("row", "t"))
    label = {"source": {"path": "clicks.parquet", **source}, "key": "row", "timestamp": "t", "within": "2h"}
    return folder.configure(models={"m": MODEL | {"label": label}})


def between(start, end):
    return pl.col("t").is_between(MONDAY + timedelta(hours=start), MONDAY + timedelta(hours=end), closed="left")


@pytest.mark.parametrize(
    ("start", "end", "words"),
    [
        (86, 106, "lacks the events of 2026-06-04 14:00 to 2026-06-05 10:00"),
        (0, 30, "starts after the rows do, and lacks the events of 2026-06-01 00:00 to 2026-06-02 06:00"),
    ],
)
def test_silent_hours_of_a_label_log_are_refused_until_their_rows_are_left_out(folder, start, end, words):
    rows = pl.concat(day_of(number, 960) for number in range(8))
    events = rows.filter(pl.col("y") == 1, ~between(start, end))
    message = reasons(with_log(folder, rows, events))
    assert words in message
    with_log(folder, rows, events, exclude=[list(pair) for pair in suggested_exclusion(message)])
    assert not reasons(folder)
    read = folder.rows()
    expected = rows.filter(~between(start - 2, end)).head(len(read))
    assert read[LABEL].to_list() == expected["y"].to_list()
    assert read[TIME].max() > datetime(2026, 6, 8, tzinfo=UTC)


def test_hours_without_a_positive_in_a_label_column_are_refused_too(folder):
    rows = pl.concat(day_of(number, 960) for number in range(8))
    folder.write("data/rows.parquet", rows.with_columns(y=pl.when(between(86, 106)).then(0).otherwise("y")))
    message = reasons(folder.configure(models={"m": MODEL}))
    assert "lacks the positives of 2026-06-04 14:00 to 2026-06-05 10:00" in message
    source = {"path": "data", "exclude": [list(pair) for pair in suggested_exclusion(message)]}
    assert not reasons(folder.configure(models={"m": MODEL | {"source": source}}))


def test_the_label_log_that_a_view_counts_is_checked_like_a_models(folder):
    rows = pl.concat(day_of(number, 960) for number in range(8))
    events = rows.filter(y=1).select("row", "t")
    log = {"source": "clicks.parquet", "key": "row", "timestamp": "t", "within": "2h"}
    view = COUNTS | {"aggregate": {"clicks": {"sum": "clicked"}}, "labels": {"clicked": log}}
    folder.configure(now="2026-06-09", features={"v": view}).write("data/rows.parquet", rows.drop("y"))
    stray = pl.DataFrame({"row": [0], "t": [datetime(2062, 1, 1)]})
    faults = {
        "lacks the events of 2026-06-04 14:00 to 2026-06-05 10:00": events.filter(~between(86, 106)),
        "clicks.parquet, row 1: ": pl.concat([stray, events]),
    }
    for words, faulty in faults.items():
        folder.write("clicks.parquet", faulty)
        with pytest.raises(DataRefused, match=words):
            materialize(folder.project)
    folder.write("clicks.parquet", events)
    materialize(folder.project)
    assert entity_values(folder.project, "v", ("0",), None) == {"clicks": rows.filter(id=0)["y"].sum()}


def test_a_day_that_the_label_delay_cuts_is_not_taken_for_a_short_one(folder):
    folder.configure(models={"m": MODEL | {"label_delay": "15h"}})
    deliver(folder, range(8))
    assert not reasons(folder)
    deliver(folder, [8])
    assert not reasons(folder)


def test_an_accepted_silence_passes(folder):
    rows = pl.concat(day_of(number, 960) for number in range(4))
    assert reasons(with_log(folder, rows, rows.filter(pl.col("y") == 1, ~between(40, 60))))
    accept_last_run(folder)
    assert not reasons(folder)
    assert not reasons(folder)


def test_a_log_that_rests_at_night_and_at_weekends_passes_until_a_working_day_is_silent(folder):
    rows = pl.concat(day_of(number, 960) for number in range(18))
    events = rows.filter(pl.col("y") == 1, pl.col("t").dt.hour().is_between(8, 17), pl.col("t").dt.weekday() <= 5)
    assert not reasons(with_log(folder, rows, events))
    assert "2026-06-15 18:00 to 2026-06-17 08:00" in reasons(with_log(folder, rows, events.filter(~between(360, 384))))


def test_a_log_may_start_as_late_as_its_events_usually_come(folder):
    rows = pl.concat(day_of(number, 4800) for number in range(2))
    events = rows.filter(y=1).with_columns(pl.col("t") + timedelta(minutes=110))
    assert not reasons(with_log(folder, rows, events))


def users(count, first=0):
    return pl.DataFrame({"id": range(first, first + count), "age": 20 + np.arange(count) % 50})


def test_a_view_that_has_grown_may_not_fall_back(folder):
    folder.configure(features={"v": {"source": "v.parquet", "entity": "id", "numeric": ["age"]}})
    for count in (1000, 1500, 2000, 3000):
        folder.write("v.parquet", users(count))
        materialize(folder.project)
    for count in (300, 1800):
        folder.write("v.parquet", users(count))
        with pytest.raises(DataRefused, match="cut short"):
            materialize(folder.project)
    assert entity_values(folder.project, "v", ("2999",), None) == {"age": 69}
    accept_view(folder.project, "v", "a purge", once=False)
    assert materialize(folder.project)[0].entities == 1800
    folder.write("v.parquet", users(1000))
    with pytest.raises(DataRefused, match="cut short"):  # an accepted fall excuses no other
        materialize(folder.project)


def test_a_feed_that_has_grown_may_not_fall_back(folder):
    folder.configure(models={"m": MODEL})
    for number in range(12):
        deliver(folder, [number], rows=round(100 * 1.3**number))
    assert not reasons(folder)
    deliver(folder, [12], rows=400)
    assert "2026-06-13: 400 rows" in reasons(folder)


@pytest.mark.parametrize("least", [least_for_whole, least_for_slice])
def test_no_growth_lowers_the_limit_on_volume(least):
    random = np.random.default_rng(0)
    for _ in range(50):
        history = list(1000 * np.cumprod(random.uniform(1, 3, 12)))
        limits = [least(history[:end]) for end in range(1, 13)]
        assert limits == sorted(limits)
        assert limits[0] == pytest.approx(0.7 * history[0])


@pytest.mark.parametrize(
    "damage",
    [
        lambda rows: rows.with_columns(pl.col("id") + 10_000),
        lambda rows: rows.with_columns(pl.col("id") % 50),
        lambda rows: rows.with_columns(pl.col("t") - timedelta(days=400)),
    ],
    ids=["other keys", "fewer keys", "older times"],
)
def test_as_many_rows_may_not_take_away_most_entities(folder, damage):
    view = {"source": "v.parquet", "entity": "id", "timestamp": "t", "ttl": "90d", "numeric": ["age"]}
    rows = users(1000).with_columns(t=datetime.now(UTC) - pl.duration(minutes=pl.col("id")))
    folder.configure(features={"v": view}).write("v.parquet", rows)
    materialize(folder.project)
    folder.write("v.parquet", damage(rows))
    with pytest.raises(DataRefused, match="of the view's 1,000 entities would lose their features"):
        materialize(folder.project)
    assert materialize(folder.project, needed={})[0].entities == 1000


@pytest.mark.parametrize("now", ["clock", "data"])
def test_a_stale_view_is_refused_by_materialize_even_if_it_has_not_changed(folder, now):
    source = {"path": "v.parquet", "max_age": "1d"}
    views = {"v": {"source": source, "entity": "id", "timestamp": "t", "numeric": ["age"]}}
    folder.write("v.parquet", users(50).with_columns(t=datetime(2020, 1, 1)))
    deliver(folder, [0])
    materialize(folder.configure(now="2020-01-01T12:00", features=views).project)
    with pytest.raises(DataRefused, match="max_age is 24 hours"):
        materialize(folder.configure(now=now, features=views, models={"m": MODEL}).project)


def test_stale_data_is_never_a_views_first_copy(folder):
    source = {"path": "v.parquet", "max_age": "1d"}
    folder.configure(features={"v": {"source": source, "entity": "id", "timestamp": "t", "numeric": ["age"]}})
    folder.write("v.parquet", users(50).with_columns(t=datetime(2020, 1, 1)))
    with pytest.raises(DataRefused, match="max_age is 24 hours"):
        materialize(folder.project)
    assert materialize(folder.project, needed={}) == []
