"""How old a champion is. `adloom status`, the dashboard, /metrics and the `stale` alert all ask here."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ...infra.registry import Registry, Version
from ...infra.registry.notes import CHECKED_NEWEST
from ..settings import ModelPlan


@dataclass(frozen=True, kw_only=True)
class Freshness:
    newest_row: datetime | None  # that the version has learnt. None if its rows were not split by time.
    age: timedelta  # of that row at the project's present or, without one, the same as `training_age`
    training_age: timedelta  # on the clock
    limit: timedelta | None  # the age beyond which the version is stale

    @property
    def is_too_old(self) -> bool:
        return self.limit is not None and self.age > self.limit


def freshness_of(registry: Registry, version: Version, plan: ModelPlan) -> Freshness:
    """Measure a version's age by the newest row that it has learnt, since training on old rows makes nothing fresh."""
    training_age = datetime.now(UTC) - version.created_at
    newest_row = version.fitted_until
    if newest_row is None:
        return Freshness(newest_row=None, age=training_age, training_age=training_age, limit=plan.max_age)

    # Even a version that was trained this instant is behind by its holdout, and by the rows whose labels are pending.
    newest_seen = max(newest_row, version.holdout_until or newest_row)
    built_in_lag = (newest_seen - newest_row) + plan.label_delay
    limit = None if plan.max_age is None else plan.max_age + built_in_lag

    if plan.now == "clock":
        present = datetime.now(UTC)
    elif plan.now == "data":
        # The model's own source decides, because another's may be from a different year altogether.
        present = max(newest_seen, CHECKED_NEWEST.about(version.model).read(registry) or newest_seen)
    else:
        present = plan.now
    age = max(present - newest_row, timedelta(0))
    return Freshness(newest_row=newest_row, age=age, training_age=training_age, limit=limit)


def describe_age(age: timedelta) -> str:
    """Put an age into words, in the largest unit that suits it."""
    if age >= timedelta(days=2):
        return f"{age / timedelta(days=1):,.1f} days"
    if age >= timedelta(hours=2):
        return f"{age / timedelta(hours=1):.1f} hours"
    return f"{age / timedelta(minutes=1):.1f} minutes"
