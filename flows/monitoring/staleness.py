"""Decides whether a model has gone stale."""

from datetime import UTC, datetime, timedelta

from ...infra.registry import Registry
from ..project.settings import Project

STALE_AFTER_RUNS = 3  # in a row that shipped nothing
LEAST_MAX_AGE = timedelta(days=7)


def staleness(project: Project, registry: Registry, model: str) -> str | None:
    """Return why a model is stale, or None if it is not."""
    fruitless_runs = registry.runs_without_promotion(model)
    if fruitless_runs >= STALE_AFTER_RUNS:
        return f"The last {fruitless_runs} runs shipped nothing."
    # Age counts too, because runs on a feed that has stopped all end as "unchanged".
    settings = project.settings.models[model]
    champion = registry.champion(model)
    limit = settings.monitor.max_age or (settings.schedule and max(LEAST_MAX_AGE, 3 * settings.schedule.longest_gap()))
    if champion and limit and (age := datetime.now(UTC) - champion.created_at) > limit:
        return f"Version {champion.number}, the champion, was trained {age / timedelta(days=1):.1f} days ago."
    return None
