"""The parts of the project file that describe data."""

import re
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, field_validator, model_validator

from ..infra.settings import Section, reject_unknown

RESERVED_PREFIX = "_adloom_"
DEFAULT_REFRESH = timedelta(hours=1)
Function = Literal["count", "distinct", "sum", "mean", "min", "max", "rate", "time_since_last"]
_SPELLINGS = {"distinct_count": "distinct", "count_distinct": "distinct", "avg": "mean"}
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _duration(given: Any) -> Any:
    if match := re.fullmatch(r"(\d{1,6})([smhdw])", str(given)):
        return timedelta(**{_UNITS[match[2]]: int(match[1])})
    if isinstance(given, timedelta) or str(given).startswith("P"):  # as stored in a bundle
        return given
    raise ValueError(f'"{given}" is not a duration. Write a number and a unit, such as 90s, 15m, 6h, 30d or 2w')


def is_usable(name: str) -> bool:
    """Polars would take the others for patterns, or they would collide with adloom's own columns."""
    return not re.fullmatch(rf"|\*|\^.*\$|{RESERVED_PREFIX}.*", name, re.DOTALL)


def _is_number(given: Any) -> bool:
    return re.fullmatch(r"-?\d*\.?\d+", str(given)) is not None


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


Duration = Annotated[timedelta, BeforeValidator(_duration), Field(gt=timedelta(0))]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Instant = Annotated[datetime, AfterValidator(lambda given: given.replace(tzinfo=given.tzinfo or UTC).astimezone(UTC))]
Expectations = tuple[dict[str, dict[str, Any]], ...]  # each is {a name in Great Expectations: its arguments}
Fraction = Annotated[float, Field(gt=0, lt=0.5)]


class Source(Section):
    path: str = Field(min_length=1)  # a file, folder, glob or s3:// address, relative to the project file
    format: Literal["parquet", "csv", "jsonl", "xc"] | None = None  # by default, from each file's name
    separator: str | None = Field(default=None, pattern=r"^[\t -~]$")
    columns: Names | None = None  # the names, for files without a header
    skip_lines: int = Field(default=0, ge=0, le=1000)  # above the header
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
    format: str | None = None  # a strftime pattern, or epoch_s, epoch_ms, epoch_us; by default ISO 8601

    @classmethod
    def _expand(cls, given: Any) -> Any:
        return {"column": given} if isinstance(given, str) else given


class Classes(Section):
    """How a click label is spelled."""

    positive: Names
    negative: Names


class LabelLog(Section):
    """The label is whether an event with the row's key followed in time."""

    source: Source
    key: Names = Field(min_length=1)
    timestamp: Timestamp
    within: Duration


class Fields(Section):
    """A model's inputs, or a view's features, by kind."""

    numeric: Names = ()
    categorical: Names = ()
    lists: Names = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.numeric + self.categorical + self.lists

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        for name, count in Counter(self.names).items():
            if count > 1:
                raise ValueError(f'"{name}" is listed twice among numeric, categorical and lists')
            if not is_usable(name):
                raise ValueError(f'"{name}" cannot be the name of an input. Rename the column')
        return self


class Aggregate(Section):
    """Written as `{FUNCTION: COLUMN, window: 7d}`, where the column of a count or a rate may be "*"."""

    function: Function
    column: str
    window: Duration | None = None  # by default, all earlier events

    @classmethod
    def _expand(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "function" in given:
            return given
        spelled = {_SPELLINGS.get(key, key): value for key, value in given.items()}
        functions = set(reject_unknown(spelled, [*get_args(Function), "window"])) - {"window"}
        if len(functions) != 1:
            raise ValueError(f"name exactly one of {', '.join(get_args(Function))}")
        return {"function": min(functions), "column": spelled[min(functions)], "window": spelled.get("window")}

    @model_validator(mode="after")
    def _has_column(self) -> Self:
        if self.function == "time_since_last" and self.column != "*":
            raise ValueError('time_since_last takes "*". To count only some events, give the source a `where`')
        if (
            self.column == "*"
            and self.function not in ("count", "time_since_last")
            and not (self.function == "rate" and self.window)
        ):
            raise ValueError(f"{self.function} needs a column{', or a window' * (self.function == 'rate')}")
        return self


class View(Fields):
    """A Feast feature view: of rows that hold features, of aggregates over events, or in a team's own repository."""

    source: Source | None = None
    feast: str | None = None  # the folder of a Feast repository that has a view of this name
    entity: Names = Field(min_length=1)
    timestamp: Timestamp | None = None
    created: Timestamp | None = None  # when a row became known
    ttl: Duration | None = None
    aggregate: dict[str, Aggregate] = Field(default_factory=dict)
    refresh: Duration | None = None  # how often `adloom up` materializes it
    expectations: Expectations = ()

    @classmethod
    def _expand(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("aggregate"), dict) and not given.get("numeric"):
            return given | {"numeric": list(given["aggregate"])}
        return given

    @property
    def period_us(self) -> int:
        """Aggregates are as of the last multiple of this."""
        return (self.refresh or DEFAULT_REFRESH) // timedelta(microseconds=1)

    @property
    def blank(self) -> tuple[float | None, ...]:
        """The features of an entity that has no row, or no event."""
        counted = {
            name
            for name, rule in self.aggregate.items()
            if rule.function in ("count", "distinct", "sum") or (rule.function, rule.column) == ("rate", "*")
        }
        return tuple(0.0 if name in counted else None for name in self.names)

    def digest(self) -> str:
        """Checks do not change what the features mean. Nor does `refresh`, except for aggregates."""
        aside = {"expectations": (), "source": self.source and self.source.model_copy(update={"max_age": None})}
        return Section.digest(self.model_copy(update=aside | ({} if self.aggregate else {"refresh": None})))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        faults = {
            "a view needs either a source or a feast repository": bool(self.source) == bool(self.feast),
            "a view needs features under numeric, categorical, lists or aggregate": not self.names,
            "a view has aggregates or plain features. Put them in two views": self.aggregate
            and self.names != tuple(self.aggregate),
            "ttl, created and aggregate need a timestamp": (self.ttl or self.created or self.aggregate)
            and not self.timestamp,
            "a view's source has no window: use ttl": self.source and self.source.window,
            "exclude and max_age need a timestamp": self.source
            and (self.source.exclude or self.source.max_age)
            and not self.timestamp,
            "aggregates have windows, and no ttl": self.aggregate and self.ttl,
            "a Feast repository has its own timestamp and ttl": self.feast and self.timestamp,
            "a column cannot be both the entity and a feature": set(self.entity) & set(self.names),
        }
        if fault := next((message for message, found in faults.items() if found), None):
            raise ValueError(fault)
        return self


class Split(Section):
    """Each part is a share of the rows, a span of time, or a source of its own."""

    validation: Fraction | Duration | str = Field(default=0.1, union_mode="left_to_right")
    holdout: Fraction | Duration | str = Field(default=0.1, union_mode="left_to_right")

    @model_validator(mode="before")
    @classmethod
    def _shares_in_range(cls, given: Any) -> Any:
        for share in given.values() if isinstance(given, dict) else ():
            if _is_number(share) and not 0 < float(share) < 0.5:
                raise ValueError(f"{share} is not a share between 0 and 0.5")
        return given


def _label_kind(given: Any) -> str:
    return "log" if isinstance(given, dict | LabelLog) else "column"


class Table(Fields):
    """A model's labelled rows."""

    task: Literal["click", "segments"] = "click"
    source: Source
    label: Annotated[Annotated[str, Tag("column")] | Annotated[LabelLog, Tag("log")], Discriminator(_label_kind)]
    label_delay: Duration | None = None  # younger rows are left out
    label_entities: str | None = None  # a view whose other entities have no segment
    classes: Classes | None = None
    timestamp: Timestamp | None = None
    features: Names = ()  # views, looked up by entity
    group: str | None = None
    row_id: str | None = None
    weight: str | None = None
    training_only: dict[str, str] = Field(default_factory=dict)  # field -> its value when serving
    optional: Names = ()  # inputs that a request may leave out
    split: Split = Split()
    expectations: Expectations = ()

    @property
    def label_column(self) -> str | None:
        return self.label if isinstance(self.label, str) else None

    @model_validator(mode="after")
    def _has_inputs(self) -> Self:
        if not self.names and not self.features:
            raise ValueError("a model needs inputs: list columns under numeric, categorical or lists")
        if self.label in (*self.names, self.group, self.row_id, self.weight):
            raise ValueError(f'"{self.label}" is the label, so it cannot be used as anything else')
        spans = [share for share in (self.split.validation, self.split.holdout) if isinstance(share, timedelta)]
        by_time = [
            spans,
            self.label_delay,
            not self.label_column,
            self.source.window,
            self.source.exclude,
            self.source.max_age,
        ]
        if any(by_time) and not self.timestamp:
            raise ValueError(
                "a label log, label_delay, a split by duration, window, exclude and max_age need a timestamp"
            )
        if self.task != ("segments" if self.label_entities else "click" if not self.label_column else self.task):
            raise ValueError("a label log is for click models, and label_entities for segment models")
        if stray := set(self.training_only) - set(self.numeric + self.categorical):
            raise ValueError(f'training_only: "{min(stray)}" is not under numeric or categorical')
        for name, value in self.training_only.items():
            if name in self.numeric and not _is_number(value):
                raise ValueError(f'training_only: "{name}" is numeric, so its value must be a number')
        return self


def all_fields(table: Table, views: dict[str, View]) -> Fields:
    """Everything that the network sees: the table's own inputs, then each view's features."""
    owners = [table, *views.values()]
    return Fields(
        numeric=tuple(name for owner in owners for name in owner.numeric),
        categorical=tuple(name for owner in owners for name in owner.categorical),
        lists=tuple(name for owner in owners for name in owner.lists),
    )


def entity_columns(views: dict[str, View]) -> tuple[str, ...]:
    """The keys that a row must bring: those that no earlier view supplies."""
    needed: dict[str, None] = {}
    supplied: set[str] = set()
    for view in views.values():
        needed |= dict.fromkeys(key for key in view.entity if key not in supplied)
        supplied |= set(view.categorical)
    return tuple(needed)
