"""What the registry takes and gives."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from ..errors import UsageError
from .run_details import CheckRecord, StepRecord, VerdictRecord

Outcome = Literal["promoted", "rejected", "inconclusive", "rolled_back", "refused", "unchanged", "failed", "trained"]
Stage = Literal["parity", "shadow", "canary", "approval"]
Metrics = dict[str, float | None]  # None where a metric is undefined

EXIT_STATUS: dict[Outcome, int] = {
    "promoted": 0,
    "unchanged": 0,
    "trained": 0,
    "failed": 1,
    "rejected": 3,
    "inconclusive": 3,
    "rolled_back": 3,
    "refused": 4,
}


@dataclass(frozen=True)
class RunReport:
    """How a run ended, and why."""

    model: str
    version: int | None
    outcome: Outcome
    reasons: list[str] = field(default_factory=list)
    metrics: Metrics = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    """The record of one run, whether it has ended or not."""

    id: int
    model: str
    started_at: datetime
    ended_at: datetime | None
    outcome: Outcome | None  # None until it ends
    version: int | None
    reasons: list[str]
    checks: list[CheckRecord] | None
    verdict: VerdictRecord | None
    steps: list[StepRecord] | None
    is_experiment: bool = False  # such a run ships nothing, and production takes no notice of it


@dataclass(frozen=True)
class Version:
    """A trained model, whose bundle is in artifact storage."""

    model: str
    number: int
    bundle: str  # a key in artifact storage
    fingerprint: str  # of the data and settings that it came from
    metrics: Metrics
    created_at: datetime
    run_id: int
    removed: bool = False  # by retention, which leaves only the manifest
    # Both are None unless its rows were split by time.
    fitted_until: datetime | None = None  # the time of the newest row that it has learnt
    holdout_until: datetime | None = None  # the time of the newest row that it was judged on

    @property
    def auc(self) -> float | None:
        return self.metrics.get("auc", self.metrics.get("macro_auc"))

    def require_weights(self) -> None:
        if self.removed:
            raise UsageError(f'Retention has removed the weights of version {self.number} of "{self.model}".')


@dataclass(frozen=True)
class Rollout:
    """Where a challenger stands on its way to becoming the champion."""

    challenger: int
    stage: Stage
    share: float = 0  # percent of requests that the challenger answers
    approved: bool = False


@dataclass(frozen=True)
class Aliases:
    """Which of a model's versions has which role."""

    champion: int | None = None
    previous: int | None = None  # what a rollback returns to
    anchor: int | None = None  # the last version that won significantly
    rollout: Rollout | None = None
    paused: bool = False

    @property
    def served(self) -> list[int]:
        """The versions that replicas keep loaded, most needed first."""
        challenger = self.rollout.challenger if self.rollout else None
        return [number for number in (self.champion, challenger, self.previous) if number]


@dataclass(frozen=True)
class Event:
    """A line of the audit trail."""

    id: int
    at: datetime
    who: str
    model: str
    action: str
    version: int | None
    reason: str


@dataclass(frozen=True)
class MaterializedView:
    """A feature view, as it was last written to the online store."""

    name: str
    definition: dict[str, Any]
    as_of: datetime  # the project's present at the time
    materialized_at: datetime
    entities: int
    coverage: float | None = None  # the share of the source's entities that have features online
    newest_row: datetime | None = None


@dataclass(frozen=True)
class Alert:
    id: int
    at: datetime
    subject: str  # a model, "view NAME", or "project"
    kind: str
    message: str
    open: bool
    sent: bool
