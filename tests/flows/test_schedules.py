"""One cron dialect, which adloom and Prefect's scheduler both follow."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest
from prefect.server.schemas.schedules import CronSchedule

from adloom.flows.orchestration.deployments import Deployments, _for_prefect
from adloom.flows.project.schedule import Schedule
from adloom.flows.service import scheduler, watch
from adloom.infra.errors import UsageError
from adloom.infra.registry.alerts import open_alerts

NEW_YEAR = datetime(2027, 1, 1, 12, tzinfo=UTC)  # a Friday


def times_in_adloom(schedule, start, count):
    times = [start]
    for _ in range(count):
        times.append(schedule.next_after(times[-1]).astimezone(UTC))
    return times[1:]


def times_in_prefect(schedule, start, count):
    """Ask the class that Prefect's server schedules with."""
    times = []
    for published in _for_prefect(schedule):
        served = CronSchedule(**published.model_dump())
        times += asyncio.run(served.get_dates(n=count, start=start + timedelta(seconds=1)))
    return sorted(datetime.fromtimestamp(time.timestamp(), UTC) for time in times)[:count]


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("@daily", ["01-02 00:00", "01-03 00:00", "01-04 00:00"]),
        ("@weekly", ["01-03 00:00", "01-10 00:00", "01-17 00:00"]),
        ("0 3 * * SAT-SUN", ["01-02 03:00", "01-03 03:00", "01-09 03:00"]),
        ("0 3 * * 7-1", ["01-03 03:00", "01-04 03:00", "01-10 03:00"]),
        ("0 3 * * fri-mon/2", ["01-03 03:00", "01-08 03:00", "01-10 03:00"]),
        ("0 23-1 * * *", ["01-01 23:00", "01-02 00:00", "01-02 01:00"]),
        ("0 3 15 NOV-FEB *", ["01-15 03:00", "02-15 03:00", "11-15 03:00"]),
        ("0 3 * * 5L", ["01-29 03:00", "02-26 03:00", "03-26 03:00"]),
        ("0 3 * * MON#2", ["01-11 03:00", "02-08 03:00", "03-08 03:00"]),
        ("0 3 L * *", ["01-31 03:00", "02-28 03:00", "03-31 03:00"]),
        ("0 3 1-7 * */7", ["01-03 03:00", "02-07 03:00", "03-07 03:00"]),  # after a star, both day fields must hold
        ("0 3 5 * 0", ["01-03 03:00", "01-05 03:00", "01-10 03:00"]),  # and otherwise either
        ("0 3 31 2 1", ["02-01 03:00", "02-08 03:00", "02-15 03:00"]),
        ("0 3 1,31 * *", ["01-31 03:00", "02-01 03:00", "03-01 03:00"]),
        ("0 3 30,L 2-3 *", ["02-28 03:00", "03-30 03:00", "03-31 03:00"]),
        ("0 3-3 * * *", ["01-02 03:00", "01-03 03:00", "01-04 03:00"]),
    ],
)
def test_adloom_and_prefect_run_on_the_dates_that_a_calendar_gives(cron, expected):
    for times_in in (times_in_adloom, times_in_prefect):
        assert [f"{time:%m-%d %H:%M}" for time in times_in(Schedule(cron=cron), NEW_YEAR, 3)] == expected


@pytest.mark.parametrize("cron", ["30 2 * * *", "*/20 * * * *", "10,40 1-3 * * *", "0 0 * * *"])
@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("Europe/Berlin", "2027-03-27T22:00Z"),
        ("Europe/Berlin", "2027-10-30T22:00Z"),
        ("Australia/Lord_Howe", "2027-10-02T13:00Z"),  # by half an hour
        ("America/Santiago", "2027-09-05T01:00Z"),  # at midnight
    ],
)
def test_they_agree_through_a_clock_change(cron, zone, start):
    schedule = Schedule(cron=cron, timezone=zone)
    start = datetime.fromisoformat(start)
    assert times_in_adloom(schedule, start, 20) == times_in_prefect(schedule, start, 20)


def drawn_field(draw, low, high, special=()):
    def term():
        first, last, step = draw.randint(low, high), draw.randint(low, high), draw.randint(1, 8)
        forms = [f"{first}", f"{first}-{last}", f"{first}-{last}/{step}", f"{first}/{step}", f"*/{step}"]
        return draw.choice([*forms, *special])

    return "*" if draw.random() < 0.3 else ",".join(term() for _ in range(draw.randint(1, 2)))


def drawn_cron(draw):
    weekday = drawn_field(draw, 0, 7, ["5L", "7L", "1#1", "SUN#5", "SAT-SUN"])
    return f"7 {drawn_field(draw, 3, 4)} {drawn_field(draw, 1, 31, ['L'])} {drawn_field(draw, 1, 12)} {weekday}"


def test_they_agree_on_drawn_expressions():
    draw = random.Random(0)
    accepted = 0
    for _ in range(300):
        try:
            schedule = Schedule(cron=drawn_cron(draw))
        except ValueError:
            continue
        accepted += 1
        start = NEW_YEAR + timedelta(days=draw.randrange(800))
        assert times_in_adloom(schedule, start, 30) == times_in_prefect(schedule, start, 30), schedule
    assert accepted > 150


@pytest.mark.parametrize(
    ("schedule", "words"),
    [
        ("0 3 LW * *", "cannot follow LW"),
        ("0 3 * * 1,5L", "beside other days"),
        ("0 3 1-7 * 1#2", "beside other days"),
        ("0 3 * * SAT-SON", "day-of-week"),
        ("0 25-2 * * *", "hour"),
        ("@reboot", "@daily"),
        ({"cron": "0 3 * * *", "timezone": "localtime"}, "timezone|time zone"),
        ({"every": "999999w"}, "never comes round"),
    ],
)
def test_what_prefect_could_not_follow_is_refused_as_the_file_is_read(folder, clicks, schedule, words):
    with pytest.raises(UsageError, match=rf"models\.m\.schedule.*({words})"):
        _ = folder.model(clicks(10), schedule=schedule).project


def test_a_failure_to_publish_raises_an_alert_and_does_not_end_up(folder, clicks, monkeypatch, until):
    def refuse(*_):
        raise ValueError("Invalid cron string")

    monkeypatch.setattr(Deployments, "publish", refuse)
    monkeypatch.setattr(Deployments, "clear_old_runs", lambda *_, **__: None)
    monkeypatch.setattr(Deployments, "thin_out", lambda _: None)
    monkeypatch.setattr(Deployments, "has_worker", lambda _: True)
    monkeypatch.setattr(scheduler, "STALLS_TO_ALERT", 1)
    folder.model(clicks(10), schedule="@daily").serve()
    watching = watch.Watch(folder.project, folder.engines)
    try:
        watching.start(worker=False)
        (alert,) = until(lambda: open_alerts(folder.registry))
    finally:
        watching.stop()
    assert alert.kind == "schedules_stalled" and "Invalid cron string" in alert.message
