"""What a project runs on a schedule, and which of that is paused."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ...features.settings.view import DEFAULT_REFRESH
from ...infra.errors import UsageError
from ...infra.registry import Note, Registry, transitions
from ...infra.registry.notes import HELD_JOBS
from ...infra.settings import suggest
from ..project.schedule import Schedule
from ..project.settings import Project

LAST_EXPORT = Note("export", datetime)  # about each model


@dataclass(frozen=True)
class ScheduledJob:
    """One thing that `adloom up` runs on a schedule."""

    kind: Literal["retrain", "refresh", "export"]
    name: str  # of its model or view
    schedule: Schedule | None  # a model without one can still be run from Prefect's UI

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.name}"

    def last_done(self, registry: Registry) -> datetime | None:
        """Give when the job last ran. That is not kept for a view, which `adloom up` materializes as it starts."""
        if self.kind == "retrain":
            run = registry.last_attempt(self.name)
            return run.started_at if run else None
        if self.kind == "export":
            return LAST_EXPORT.about(self.name).read(registry)
        return None


def jobs_of(project: Project) -> list[ScheduledJob]:
    """List a retraining for each model, an export for each that schedules one, and a refresh for each view."""
    models = project.settings.models
    jobs = [ScheduledJob("retrain", name, model.schedule) for name, model in models.items()]
    for name, model in models.items():
        if model.export.schedule:
            jobs.append(ScheduledJob("export", name, model.export.schedule))
    for name, view in project.settings.features.items():
        if view.source:
            jobs.append(ScheduledJob("refresh", name, Schedule(every=view.refresh or DEFAULT_REFRESH)))
    return jobs


def held_jobs(registry: Registry) -> set[str]:
    """Give the keys of the jobs that are paused.

    The pause of a retraining is kept beside the model's aliases, so that a rollback sets it in the same move.
    """
    retrainings = {f"retrain/{model}" for model, aliases in registry.aliases().items() if aliases.paused}
    return retrainings | set(HELD_JOBS.read(registry) or ())


def set_paused(project: Project, only: str | None, paused: bool) -> list[ScheduledJob]:
    """Pause or resume the jobs of one model or view, or all jobs, and give those jobs."""
    registry = Registry(project.workspace)
    jobs = jobs_of(project)
    chosen = [job for job in jobs if only is None or job.name == only]
    if only and not chosen:
        names = [job.name for job in jobs]
        raise UsageError(f'{project.workspace.file} has no model or view "{only}". {suggest(only, names)}')
    for job in chosen:
        if job.kind == "retrain":
            transitions.set_paused(registry, job.name, paused)
    other_keys = {job.key for job in chosen if job.kind != "retrain"}
    with registry.locks.hold("held"):
        held = set(HELD_JOBS.read(registry) or ())
        HELD_JOBS.write(registry, sorted(held | other_keys if paused else held - other_keys))
    return chosen
