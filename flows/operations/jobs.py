"""What a project runs on a schedule, and which of that is paused."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ...features.settings.view import DEFAULT_REFRESH
from ...infra.errors import UsageError
from ...infra.registry import Registry, transitions
from ...infra.settings import suggest
from ..project.schedule import Schedule
from ..project.settings import Project


@dataclass(frozen=True)
class ScheduledJob:
    kind: Literal["retrain", "refresh", "export"]
    name: str  # of its model or view
    schedule: Schedule | None  # a model without one can still be run from Prefect's UI

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.name}"

    def last_done(self, registry: Registry) -> datetime | None:
        """None for a view, which `adloom up` materializes as it starts."""
        if self.kind == "retrain":
            return (run := registry.last_attempt(self.name)) and run.started_at
        return datetime.fromisoformat(time) if (time := registry.note(self.key)) else None


def jobs_of(project: Project) -> list[ScheduledJob]:
    models, views = project.settings.models, project.settings.features
    return [
        *(ScheduledJob("retrain", name, model.schedule) for name, model in models.items()),
        *(
            ScheduledJob("export", name, model.export.schedule)
            for name, model in models.items()
            if model.export.schedule
        ),
        *(
            ScheduledJob("refresh", name, Schedule(every=v.refresh or DEFAULT_REFRESH))
            for name, v in views.items()
            if v.source
        ),
    ]


def held_jobs(registry: Registry) -> set[str]:
    """By key. A model's own pause is beside its aliases, so that a rollback sets it in the same move."""
    paused = {f"retrain/{model}" for model, aliases in registry.aliases().items() if aliases.paused}
    return paused | set(registry.note("held") or ())


def set_paused(project: Project, only: str | None, paused: bool) -> list[ScheduledJob]:
    """The jobs of one model or view, or all of them."""
    registry, jobs = Registry(project.workspace), jobs_of(project)
    if not (chosen := [job for job in jobs if only in (None, job.name)]) and only:
        raise UsageError(
            f'{project.workspace.file} has no model or view "{only}". {suggest(only, [j.name for j in jobs])}'
        )
    for job in chosen:
        if job.kind == "retrain":
            transitions.set_paused(registry, job.name, paused)
    with registry.locks.hold("held"):
        held, others = set(registry.note("held") or ()), {job.key for job in chosen if job.kind != "retrain"}
        registry.set_note("held", sorted(held | others if paused else held - others))
    return chosen
