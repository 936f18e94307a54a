"""Where rows are, and how their time is written."""

import re
import textwrap
from datetime import date, datetime, time, timedelta
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from ...infra.durations import Duration
from ...infra.settings import Section, reject_unknown
from .effects import Affects, DoesNotAffect, Effect, digest_affecting
from .spelling import Spelling
from .values import Instant

TimeRange = tuple[Instant, Instant]  # from, and up to but not including


class Place(Section):
    """Where a source's rows are. A view's digest depends on the order of keys, in which these come first."""

    # A file, folder, glob or s3:// address, relative to the project file. Stored digests spell out an empty path,
    # which they would not if that were the default.
    path: str
    sql: str | None = None  # a query, in place of a path
    connection: str | None = None  # the environment variable that holds the SQLAlchemy address of its database

    @property
    def name(self) -> str:
        """What messages call the source."""
        if not self.sql:
            return self.path
        return f'{self.connection} query "{textwrap.shorten(self.sql, 60, placeholder=" ...")}"'

    @field_validator("connection")
    @classmethod
    def _names_a_variable(cls, given: str | None) -> str | None:
        if given is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", given):
            raise ValueError("give the name of an environment variable, and put the database's address in that")
        return given

    @model_validator(mode="after")
    def _is_one_place(self) -> Self:
        if bool(self.path) == bool(self.sql):
            raise ValueError("give either a path, or sql and a connection")
        if bool(self.sql) != bool(self.connection):
            raise ValueError("sql and connection go together: the query, and the variable with its database's address")
        return self


class Source(Spelling, Place):
    rename: dict[str, str] = Field(default_factory=dict)  # old name -> new, in files that have the old
    # Name -> SQL. A baseline keeps track of each derived column by itself.
    derive: Annotated[dict[str, str], DoesNotAffect(Effect.READING)] = Field(default_factory=dict)
    where: str | None = None  # SQL
    window: Annotated[Duration | None, Affects(Effect.PERIOD), DoesNotAffect(Effect.READING)] = None
    exclude: Annotated[tuple[TimeRange, ...], Affects(Effect.PERIOD), DoesNotAffect(Effect.READING)] = ()
    max_age: Annotated[Duration | None, DoesNotAffect(Effect.VIEW_ROWS | Effect.READING)] = None

    def reading_digest(self) -> str:
        """Identify how the source's files are read and filtered, wherever they are."""
        return digest_affecting(Effect.READING, self.model_copy(update={"path": ""}))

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

    @model_validator(mode="after")
    def _query_has_no_format(self) -> Self:
        if self.sql and self.format:
            raise ValueError("format is for files, so leave it out beside sql")
        return self

    @classmethod
    def _expand(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {"path": ""} | given
        return {"path": given} if isinstance(given, str) else given


class Timestamp(Section):
    column: str
    # A strftime pattern, or epoch_s, epoch_ms, epoch_us, epoch_ns or excel. The default is ISO 8601.
    format: str | None = None

    @classmethod
    def _expand(cls, given: Any) -> Any:
        return {"column": given} if isinstance(given, str) else given
