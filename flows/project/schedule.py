"""A `schedule`: a cron expression in a time zone, or a period."""

from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise
from statistics import median_low
from typing import Any, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import model_validator

from ...infra.durations import Duration
from ...infra.settings import Section
from .cron import read_cron

ANCHOR = datetime(1970, 1, 1, tzinfo=UTC)  # periods count from here, as a view's aggregates do
RUNS_TO_LOOK_AHEAD = 8  # enough for a weekday schedule's weekend


class Schedule(Section):
    """When something runs: either by `cron` in a `timezone`, or `every` so long."""

    cron: str | None = None
    timezone: ZoneInfo = ZoneInfo("UTC")
    every: Duration | None = None

    @classmethod
    def _expand(cls, given: Any) -> Any:
        return {"cron": given} if isinstance(given, str) else given

    def __str__(self) -> str:
        return f"every {self.every}" if self.every else f"{self.cron} ({self.timezone})"

    def next_after(self, time: datetime) -> datetime:
        """Give the first run that comes after a time."""
        if self.every:
            periods_so_far = (time - ANCHOR) // self.every
            return ANCHOR + (periods_so_far + 1) * self.every
        return self._next_by_the_clock(time)

    def usual_gap(self) -> timedelta:
        """Give the median time between two runs. It is the same whenever it is asked."""
        times = [self.next_after(ANCHOR)]
        while len(times) < 15:
            times.append(self.next_after(times[-1]))
        return median_low(later - earlier for earlier, later in pairwise(times))

    def longest_gap(self) -> timedelta:
        """Give the longest wait among the next few runs."""
        if self.every:
            return self.every
        times = [datetime.now(UTC)]
        for _ in range(RUNS_TO_LOOK_AHEAD):
            times.append(self.next_after(times[-1]))
        return max(later - earlier for earlier, later in pairwise(times))

    def _next_by_the_clock(self, time: datetime) -> datetime:
        """Follow clock changes as Prefect does.

        A time that the clock shows twice counts the first time. One that it skips comes as much later as it jumped.
        """
        local = time.astimezone(self.timezone)
        day_before = (time.astimezone(UTC) - timedelta(days=1)).astimezone(self.timezone)
        jump = (local.utcoffset() or timedelta(0)) - (day_before.utcoffset() or timedelta(0))
        start = local.replace(tzinfo=None) - max(jump, timedelta(0))  # a skipped time may still be to come
        coming = []
        for clock_time in read_cron(self.cron or "").clock_times_after(start):
            instant = clock_time.replace(tzinfo=self.timezone, fold=0).astimezone(UTC)
            if instant > time:
                coming.append(instant)
                if instant.astimezone(self.timezone).replace(tzinfo=None) == clock_time:
                    break  # it was not moved, so no later one comes before it
        return min(coming).astimezone(self.timezone)

    @model_validator(mode="after")
    def _comes_round(self) -> Self:
        if bool(self.cron) == bool(self.every):
            raise ValueError('a schedule is either a cron expression, such as "0 3 * * *", or {every: 6h}')
        if self.every and self.every > datetime.max.replace(tzinfo=UTC) - ANCHOR:
            raise ValueError(f"a period of {self.every.days:,} days never comes round. Write a shorter one")
        if self.cron:
            try:
                read_cron(self.cron)
            except ValueError as error:
                raise ValueError(f'"{self.cron}" is not a cron schedule, such as "0 3 * * *". {error}') from None
            if not _is_standard(str(self.timezone)):
                raise ValueError(f'"{self.timezone}" is not a standard time zone. Name one such as Europe/Berlin')
        return self


@cache
def _is_standard(zone: str) -> bool:
    """Say whether Prefect takes a zone. Python also opens other files among the system's, such as "localtime"."""
    return zone == "UTC" or zone in available_timezones() - {"localtime"}


NIGHTLY = Schedule(cron="0 0 * * *")  # what is assumed of a model that has no schedule
