"""What a serving replica reports about each model. Rollouts, alerts and the dashboard know replicas only by this."""

from dataclasses import dataclass, field
from typing import NamedTuple

from .records import Rollout


class PairedRequest(NamedTuple):
    """One request that both the champion and the challenger have scored."""

    is_live: bool  # False for a replayed holdout request
    champion_seconds: float
    challenger_seconds: float
    champion_mean_score: float
    challenger_mean_score: float


@dataclass(frozen=True, kw_only=True)
class TrialState:
    """What has been seen of a challenger in one stage of its rollout."""

    requests: int = 0
    live: int = 0  # how many of the requests were not replays
    errors: int = 0
    first_error: str = ""
    comparisons: list[PairedRequest] = field(default_factory=list)

    @classmethod
    def total(cls, trials: list[TrialState]) -> TrialState:
        """Add up what several replicas have seen."""
        return cls(
            requests=sum(trial.requests for trial in trials),
            live=sum(trial.live for trial in trials),
            errors=sum(trial.errors for trial in trials),
            first_error=next((trial.first_error for trial in trials if trial.first_error), ""),
            comparisons=[pair for trial in trials for pair in trial.comparisons],
        )


@dataclass(frozen=True, kw_only=True)
class ReplicaState:
    """One model on one replica."""

    champion: int | None = None  # the version that answers, which is an earlier one if the champion does not load
    loaded: list[int] = field(default_factory=list)
    failures: dict[int, str] = field(default_factory=dict)  # why each of these versions did not load
    has_traffic: bool = False  # whether a live request came in the last few minutes
    rollout: Rollout | None = None  # as the replica last read it
    trial: TrialState | None = None
