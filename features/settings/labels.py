"""The kinds of label, and the settings of labels that are known only some time after their row."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from ...infra.durations import Duration
from ...infra.settings import Section
from .source import Source, Timestamp
from .values import Names

# A row's label is 1 or 0, or a set of names. Each task says which it learns, and `features` knows no more of it.
LabelKind = Literal["binary", "sets"]


class LabelLog(Section):
    """A log of events, such as clicks. A row's label is whether an event with its key followed within the limit."""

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
        """Accept a log's keys without the `log` heading."""
        if isinstance(given, dict) and "source" in given:
            return {"log": given}
        return given

    @model_validator(mode="after")
    def _is_known_in_one_way(self) -> Self:
        ways = [way for way in (self.delay, self.known_at, self.log) if way is not None]
        if len(ways) != 1:
            raise ValueError("give a delay, a known_at column, or a log's source, key, timestamp and within")
        return self
