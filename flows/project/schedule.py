"""A model's `schedule`."""

from datetime import datetime
from typing import Any, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import model_validator

from ...infra.settings import Section


class Schedule(Section):
    cron: str
    timezone: ZoneInfo = ZoneInfo("UTC")

    @classmethod
    def _expand(cls, given: Any) -> Any:
        return {"cron": given} if isinstance(given, str) else given

    def next_after(self, time: datetime) -> datetime:
        return next(CronSim(self.cron, time.astimezone(self.timezone)))

    @model_validator(mode="after")
    def _comes_round(self) -> Self:
        try:
            self.next_after(datetime.now(self.timezone))
        except (CronSimError, StopIteration) as error:
            raise ValueError(f'"{self.cron}" is not a cron schedule, such as "0 3 * * *". {error}') from None
        return self
