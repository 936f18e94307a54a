"""Where rows are, and how their time is written."""

from datetime import date, datetime, time, timedelta
from typing import Any, Literal

from pydantic import Field, field_validator

from ...infra.settings import Section, reject_unknown
from .values import Duration, Instant, Names

NumberMarks = Literal["1,234.5", "1.234,5", "1 234,5"]


class Source(Section):
    path: str = Field(min_length=1)  # a file, folder, glob or s3:// address, relative to the project file
    format: Literal["parquet", "csv", "jsonl", "xc"] | None = None  # by default, from each file's name
    separator: str | None = Field(default=None, pattern=r"^[\t -~]$")
    columns: Names | None = None  # the names, for files without a header
    skip_lines: int = Field(default=0, ge=0, le=1000)  # above the header
    numbers: dict[str, NumberMarks] = Field(default_factory=dict)  # how text files write these columns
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
