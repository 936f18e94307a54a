"""What replicas and the dashboard are told of the project."""

from datetime import UTC, datetime

from ...serving.settings import ModelPlan, ServingPlan
from .settings import Project


def plan_of(project: Project, prefect_url: str | None = None) -> ServingPlan:
    settings, now = project.settings, datetime.now(UTC)
    models = {
        name: ModelPlan(
            task=model.task,
            schedule=model.schedule and str(model.schedule),
            next_run=model.schedule and model.schedule.next_after(now),
            without_features=model.without_features,
            monitor=model.monitoring,
        )
        for name, model in settings.models.items()
    }
    return ServingPlan(name=settings.name, models=models, views=list(settings.features), prefect_url=prefect_url)
