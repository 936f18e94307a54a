"""The `rollout` section."""

from datetime import timedelta
from typing import Annotated

from pydantic import Field, field_validator

from ...infra.durations import Duration
from ...infra.settings import Section


class RolloutSettings(Section):
    """The stages that a challenger goes through after the gate, and the guards that can stop it."""

    shadow: bool = True
    canary: tuple[Annotated[float, Field(gt=0, le=100)], ...] = (5, 25, 100)  # percent of requests
    stage_time: Duration = timedelta(seconds=10)  # at least, while there is live traffic
    min_requests: int = Field(default=50, ge=1)  # per stage
    require_live: bool = False  # whether replayed holdout requests may not stand in
    approval: bool = False  # whether a person must approve, after the last stage
    timeout: Duration = timedelta(hours=1)  # for live requests in one stage, and for approval

    # The guards. Latency and scores are compared with the champion's on the same requests.
    max_error_rate: float = Field(default=0.001, ge=0, le=1)
    max_latency_ratio: float = Field(default=3, ge=1)
    max_score_shift: float = Field(default=0.5, gt=0)  # of the mean score, beyond what the holdout showed

    @field_validator("canary")
    @classmethod
    def _shares_grow(cls, shares: tuple[float, ...]) -> tuple[float, ...]:
        if list(shares) != sorted(set(shares)):
            raise ValueError("the shares must grow")
        return shares
