"""Decides whether a model has gone stale."""

from datetime import timedelta

from ...infra.registry import Registry
from ...serving.monitoring.freshness import describe_age, freshness_of
from ..project.plan import model_plan_of
from ..project.settings import Project

STALE_AFTER_RUNS = 3  # in a row that shipped nothing


def staleness(project: Project, registry: Registry, model: str) -> str | None:
    """Return why a model is stale, or None if it is not."""
    fruitless_runs = registry.runs_without_promotion(model)
    if fruitless_runs >= STALE_AFTER_RUNS:
        return f"The last {fruitless_runs} runs shipped nothing."

    # Age counts too, because runs on a feed that has stopped all end as "unchanged".
    champion = registry.champion(model)
    plan = model_plan_of(project, model)
    if champion is None or plan.max_age is None:
        return None
    freshness = freshness_of(registry, champion, plan)
    if freshness.newest_row and freshness.limit and freshness.is_too_old:
        return (
            f"Version {champion.number}, the champion, has learnt no row after {freshness.newest_row:%F %H:%M} UTC. "
            f"That row is {describe_age(freshness.age)} old, and the limit is {describe_age(freshness.limit)}."
        )
    # With `now: data` the present stops when the feed does, so only the clock can show that it has.
    goes_by_training = freshness.newest_row is None or plan.now == "data"
    if goes_by_training and freshness.training_age > plan.max_age:
        days = freshness.training_age / timedelta(days=1)
        return f"Version {champion.number}, the champion, was trained {days:.1f} days ago."
    return None
