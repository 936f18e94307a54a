"""Replays a model's scheduled runs in a state of their own, through the steps and the gate of a real run."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

from ...infra import progress
from ...infra.registry import Registry, RunReport
from ..pipelines import retrain_without_serving
from ..project.schedule import NIGHTLY, Schedule
from ..project.settings import Project
from ..steps.run import execute_run

INSTANT = timedelta(microseconds=1)


@dataclass(frozen=True)
class ReplayedRun:
    at: datetime
    report: RunReport
    champion: int | None  # once it has ended


@contextmanager
def with_own_state(project: Project) -> Iterator[Project]:
    """Give the project an empty registry and storage, which go at the end. It reaches no shared service or webhook."""
    with tempfile.TemporaryDirectory(dir=project.workspace.folder("scratch")) as folder:
        workspace = replace(project.workspace, state=Path(folder), webhook_url=None).embedded()
        yield replace(project, workspace=workspace)


def as_of(project: Project, time: datetime) -> Project:
    """Give the project as it was just before `time`."""
    return replace(project, settings=project.settings.model_copy(update={"now": time - INSTANT}))


def run_times(schedule: Schedule | None, start: datetime, end: datetime) -> list[datetime]:
    """List the runs whose versions could serve from `start` until before `end`."""
    schedule = schedule or NIGHTLY
    lookback = schedule.longest_gap()
    while schedule.next_after(start - lookback) > start:
        lookback *= 2
    times = [schedule.next_after(start - lookback)]
    while (following := schedule.next_after(times[-1])) < end:
        times = [following] if following <= start else [*times, following]
    return times


def replay_run(project: Project, name: str, at: datetime) -> ReplayedRun:
    with progress.step(f"Run of {at:%F %R}") as step:
        with progress.silenced():
            report = execute_run(as_of(project, at), name, retrain_without_serving, ships=True)
        step.result = report.outcome
    return ReplayedRun(at, report, Registry(project.workspace).aliases_of(name).champion)
