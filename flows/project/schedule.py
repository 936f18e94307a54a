"""A `schedule`: a cron expression in a time zone, or a period."""

from datetime import UTC, datetime, timedelta
from itertools import accumulate, pairwise
from typing import Any, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import model_validator

from ...features.settings import Duration
from ...infra.settings import Section

ANCHOR = datetime(1970, 1, 1, tzinfo=UTC)  # periods count from here, as a view's aggregates do


class Schedule(Section):
    cron: str | None = None
    timezone: ZoneInfo = ZoneInfo("UTC")
    every: Duration | None = None

    @classmethod
    def _expand(cls, given: Any) -> Any:
        return {"cron": given} if isinstance(given, str) else given

    def __str__(self) -> str:
        return f"every {self.every}" if self.every else f"{self.cron} ({self.timezone})"

    def next_after(self, time: datetime) -> datetime:
        if self.every:
            return ANCHOR + ((time - ANCHOR) // self.every + 1) * self.every
        return next(CronSim(self.cron or "", time.astimezone(self.timezone)))

    def longest_gap(self) -> timedelta:
        """Among the next few runs."""
        times = accumulate(range(8), lambda time, _: self.next_after(time), initial=datetime.now(UTC))
        return max(later - earlier for earlier, later in pairwise(times))

    @model_validator(mode="after")
    def _comes_round(self) -> Self:
        if bool(self.cron) == bool(self.every):
            raise ValueError('a schedule is either a cron expression, such as "0 3 * * *", or {every: 6h}')
        try:
            if self.cron and len(self.cron.split()) != 5:  # dialects disagree on where a sixth field goes
                raise CronSimError("It needs five fields. For a short period, write {every: 30s}.")
            self.next_after(datetime.now(UTC))
        except (CronSimError, StopIteration) as error:
            raise ValueError(f'"{self.cron}" is not a cron schedule, such as "0 3 * * *". {error}') from None
        return self
