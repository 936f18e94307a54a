"""A backtest from end to end: which days, their runs, and their scores."""

import statistics
from dataclasses import dataclass, replace
from datetime import datetime

from ...features.sources.places.reads import read_once
from ...infra import progress
from ...infra.errors import UsageError
from ...trainers.tasks import Task
from ..project.present import newest_of
from ..project.settings import Project
from ..steps.scratch import temporary_scratch
from ..steps.sources import period_of
from ..steps.spec import ModelSpec
from .days import DAY, Day, read_rows, score_day
from .runs import INSTANT, ReplayedRun, replay_run, run_times, with_own_state

MOST_RUNS = 1000


@dataclass(frozen=True)
class Backtest:
    model: str
    task: Task
    runs: list[ReplayedRun]
    days: list[Day]

    def mean(self, metric: str) -> float | None:
        """Average a metric over the days that have it."""
        values = [value for day in self.days if (value := day.metrics.get(metric)) is not None]
        return statistics.fmean(values) if values else None


@read_once()
def backtest(project: Project, name: str, days: int) -> Backtest:
    """Replay the runs that would have served the last `days` days with final labels, and score those days."""
    with with_own_state(project) as replayed:
        model = ModelSpec(replayed, name)
        newest = _newest_mature_time(model)
        end = newest.replace(hour=0, minute=0, second=0, microsecond=0) + DAY
        start = end - days * DAY
        times = run_times(model.settings.schedule, start, newest + INSTANT)
        if len(times) > MOST_RUNS:
            raise UsageError(f"{days} days hold {len(times):,} runs, where at most {MOST_RUNS:,} are replayed.")
        runs = [replay_run(replayed, name, time) for time in times]

        with progress.step("Scoring each day"), temporary_scratch(replayed.workspace) as scratch:
            rows = None
            if champion := runs[-1].champion:
                period = replace(period_of(model), start=start, end=newest)
                rows = read_rows(model, champion, period, scratch.folder)
            scored_days = [score_day(model, rows, start + number * DAY, runs) for number in range(days)]
    return Backtest(name, model.task, runs, scored_days)


def _newest_mature_time(model: ModelSpec) -> datetime:
    timestamp = model.table.timestamp
    if not timestamp:
        raise UsageError(
            f"models.{model.name}: a backtest needs a `timestamp`, to tell which rows each run would have had."
        )
    if model.table.split.names_files:
        raise UsageError(f"models.{model.name}.split: a backtest splits each run's rows by time, so it takes no files.")
    newest = newest_of(model.project, model.table.source, timestamp)
    if not newest:
        raise UsageError(f"{model.table.source.name} has no rows with a time.")
    return min(newest, period_of(model).end or newest)
