"""What replicas and the dashboard are told of the project."""

from datetime import UTC, datetime, timedelta

from ...serving.settings import ModelPlan, ServingPlan
from .settings import ModelSettings, Project

LEAST_DEFAULT_MAX_AGE = timedelta(days=7)
PERIODS_IN_DEFAULT_MAX_AGE = 3


def plan_of(project: Project, prefect_url: str | None = None) -> ServingPlan:
    """Gather what serving needs of the project file. `prefect_url` is for the dashboard to link to."""
    settings = project.settings
    models = {name: model_plan_of(project, name) for name in settings.models}
    return ServingPlan(name=settings.name, models=models, views=list(settings.features), prefect_url=prefect_url)


def model_plan_of(project: Project, name: str) -> ModelPlan:
    model = project.settings.models[name]
    return ModelPlan(
        task=model.task,
        schedule=str(model.schedule) if model.schedule else None,
        next_run=model.schedule.next_after(datetime.now(UTC)) if model.schedule else None,
        without_features=model.without_features,
        monitor=model.monitoring,
        now=project.settings.now,
        label_delay=model.time_to_mature or timedelta(0),
        max_age=_max_age(model),
    )


def _max_age(model: ModelSettings) -> timedelta | None:
    if model.monitor.max_age:
        return model.monitor.max_age
    if model.schedule:
        return max(LEAST_DEFAULT_MAX_AGE, PERIODS_IN_DEFAULT_MAX_AGE * model.schedule.longest_gap())
    return None
