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
    def _names_a_variable(cls, connection: str | None) -> str | None:
        if connection is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", connection):
            raise ValueError("give the name of an environment variable, and put the database's address in that")
        return connection

    @model_validator(mode="after")
    def _is_one_place(self) -> Self:
        if bool(self.path) == bool(self.sql):
            raise ValueError("give either a path, or sql and a connection")
        if bool(self.sql) != bool(self.connection):
            raise ValueError("sql and connection go together: the query, and the variable with its database's address")
        return self


class Source(Spelling, Place):
    """Where rows are, how they are written, and which of their rows and columns are wanted."""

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
    def _as_time_ranges(cls, entries: Any) -> Any:
        if isinstance(entries, list | tuple):
            return [_time_range(entry) for entry in entries]
        return entries

    @model_validator(mode="after")
    def _query_has_no_format(self) -> Self:
        if self.sql and self.format:
            raise ValueError("format is for files, so leave it out beside sql")
        return self

    @classmethod
    def _expand(cls, given: Any) -> Any:
        """Accept a path alone, and a query without a path."""
        if isinstance(given, dict):
            return {"path": ""} | given
        return {"path": given} if isinstance(given, str) else given


class Timestamp(Section):
    """The column that holds each row's time, and how the time is written."""

    column: str
    # A strftime pattern, or epoch_s, epoch_ms, epoch_us, epoch_ns or excel. The default is ISO 8601.
    format: str | None = None

    @classmethod
    def _expand(cls, given: Any) -> Any:
        """Accept the column's name alone."""
        return {"column": given} if isinstance(given, str) else given


def _time_range(entry: Any) -> Any:
    """Spell out an entry of `exclude`, which is `{from: ..., to: ...}` or one whole day."""
    if isinstance(entry, dict):
        reject_unknown(entry, ("from", "to"))
        return [entry.get("from"), entry.get("to")]
    if isinstance(entry, str):
        midnight = datetime.combine(date.fromisoformat(entry), time())
        return [midnight, midnight + timedelta(days=1)]
    return entry
