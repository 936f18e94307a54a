from datetime import UTC, datetime, timedelta

from adloom.flows.project.schedule import Schedule
from adloom.flows.scheduler import Scheduler
from adloom.infra.registry import transitions


def test_a_schedule_follows_its_time_zone_through_a_clock_change():
    schedule = Schedule(cron="0 3 * * *", timezone="Europe/Berlin")
    times = [schedule.next_after(datetime(2026, 10, day, 12, tzinfo=UTC)).astimezone(UTC) for day in (23, 24)]
    assert [time.hour for time in times] == [1, 2]


def test_downtime_makes_a_model_due_once_unless_it_is_paused_or_running(folder, clicks):
    project, registry = folder.model(clicks(100), schedule="0 3 * * *").project, folder.registry
    now = datetime.now(UTC)
    assert Scheduler(project).due(project, now) == []  # a new schedule waits for its time
    registry.update_run(registry.start_run("m"), started_at=now - timedelta(days=9))
    scheduler = Scheduler(project)
    assert scheduler.due(project, now) == ["m"]
    with project.workspace.lock("run-m"):
        assert scheduler.due(project, now) == []
    transitions.set_paused(registry, "m", True)
    assert scheduler.due(project, now) == []
    transitions.set_paused(registry, "m", False)
    registry.start_run("m")
    assert scheduler.due(project, now) == [] and scheduler.due(project, now + timedelta(days=1)) == ["m"]
