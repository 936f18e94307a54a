"""Where rows are, and how their time is written."""

from datetime import date, datetime, time, timedelta
from typing import Any

from pydantic import Field, field_validator

from ...infra.settings import Section, reject_unknown
from .spelling import Spelling
from .values import Duration, Instant


class Place(Section):
    """Where a source's rows are. A view's digest depends on the order of keys, in which these come first."""

    path: str = Field(min_length=1)  # a file, folder, glob or s3:// address, relative to the project file


class Source(Spelling, Place):
    rename: dict[str, str] = Field(default_factory=dict)  # old name -> new, in files that have the old
    derive: dict[str, str] = Field(default_factory=dict)  # name -> SQL
    where: str | None = None  # SQL
    window: Duration | None = None
    exclude: tuple[tuple[Instant, Instant], ...] = ()  # from, and up to but not including
    max_age: Duration | None = None

    @field_validator("exclude", mode="before")
    @classmethod
    def _ranges(cls, given: Any) -> Any:
        def pair(entry: Any) -> Any:
            if isinstance(entry, dict):
                return [reject_unknown(entry, ("from", "to")).get(end) for end in ("from", "to")]
            if isinstance(entry, str):  # one whole day
                return [day := datetime.combine(date.fromisoformat(entry), time()), day + timedelta(days=1)]
            return entry

        return [pair(entry) for entry in given] if isinstance(given, list | tuple) else given

    @classmethod
    def _expand(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str) else given


class Timestamp(Section):
    column: str
    format: str | None = None  # a strftime pattern, or epoch_s, epoch_ms, epoch_us, excel; by default ISO 8601

    @classmethod
    def _expand(cls, given: Any) -> Any:
        return {"column": given} if isinstance(given, str) else given
