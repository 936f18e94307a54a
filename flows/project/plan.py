"""What replicas and the dashboard are told of the project."""

from datetime import UTC, datetime

from ...serving.settings import ModelPlan, ServingPlan
from .settings import Project


def plan_of(project: Project, prefect_url: str | None = None) -> ServingPlan:
    """Gather what serving needs of the project file. `prefect_url` is for the dashboard to link to."""
    settings = project.settings
    now = datetime.now(UTC)
    models = {
        name: ModelPlan(
            task=model.task,
            schedule=str(model.schedule) if model.schedule else None,
            next_run=model.schedule.next_after(now) if model.schedule else None,
            without_features=model.without_features,
            monitor=model.monitoring,
        )
        for name, model in settings.models.items()
    }
    return ServingPlan(name=settings.name, models=models, views=list(settings.features), prefect_url=prefect_url)
