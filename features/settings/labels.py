"""Labels that are known only some time after their row."""

from typing import Any, Self

from pydantic import Field, model_validator

from ...infra.durations import Duration
from ...infra.settings import Section
from .source import Source, Timestamp
from .values import Names


class LabelLog(Section):
    """The label is whether an event with the row's key followed in time."""

    source: Source
    key: Names = Field(min_length=1)
    timestamp: Timestamp
    within: Duration


class LateLabel(Section):
    """Says when a column of a view's events becomes known, so that no window counts it sooner."""

    delay: Duration | None = None  # at the latest, after the event
    known_at: Timestamp | None = None  # a column, which is empty while nothing has come
    log: LabelLog | None = None  # the column is not in the source, and is 1 from the first event of this log

    @classmethod
    def _expand(cls, given: Any) -> Any:
        return {"log": given} if isinstance(given, dict) and "source" in given else given

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if sum(way is not None for way in (self.delay, self.known_at, self.log)) != 1:
            raise ValueError("give a delay, a known_at column, or a log's source, key, timestamp and within")
        return self
