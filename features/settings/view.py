"""The settings of a feature view: features that are looked up by an entity's key."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, model_validator

from ...infra.durations import Duration
from ...infra.settings import Section, reject_unknown
from .effects import AFFECTS_NOTHING_STORED, Effect, digest_affecting
from .fields import Fields
from .labels import LateLabel
from .source import Source, Timestamp
from .values import Expectations, Names

DEFAULT_REFRESH = timedelta(hours=1)
WHOLE_EVENT = "*"  # under `labels`: that there is an event at all is known only later
Function = Literal["count", "distinct", "sum", "mean", "min", "max", "rate", "time_since_last"]
_SYNONYMS = {"distinct_count": "distinct", "count_distinct": "distinct", "avg": "mean"}


class Aggregate(Section):
    """Written as `{FUNCTION: COLUMN, window: 7d}`, where the column of a count or a rate may be "*"."""

    function: Function
    column: str
    window: Duration | None = None  # by default, all earlier events

    @classmethod
    def _expand(cls, given: Any) -> Any:
        """Spell out `{sum: bid}` as `{function: sum, column: bid}`."""
        if not isinstance(given, dict) or "function" in given:
            return given
        keys = {_SYNONYMS.get(key, key): value for key, value in given.items()}
        reject_unknown(keys, [*get_args(Function), "window"])
        functions = [key for key in keys if key != "window"]
        if len(functions) != 1:
            raise ValueError(f"name exactly one of {', '.join(get_args(Function))}")
        return {"function": functions[0], "column": keys[functions[0]], "window": keys.get("window")}

    @property
    def is_zero_without_events(self) -> bool:
        """Whether an entity without events has the value 0, and not a missing one."""
        return self.function in ("count", "distinct", "sum") or (self.function == "rate" and self.column == "*")

    @model_validator(mode="after")
    def _has_column(self) -> Self:
        if self.column != "*":
            if self.function == "time_since_last":
                raise ValueError('time_since_last takes "*". To count only some events, give the source a `where`')
        elif self.function == "rate":
            if not self.window:
                raise ValueError("rate needs a column, or a window")
        elif self.function not in ("count", "time_since_last"):
            raise ValueError(f"{self.function} needs a column")
        return self


class View(Fields):
    """A Feast feature view: of rows that hold features, of aggregates over events, or in a team's own repository."""

    source: Source | None = None
    feast: str | None = None  # the folder of a Feast repository that has a view of this name
    enforce_ttl: bool | None = None  # whether that view's online rows expire. By default, if the present is the clock.
    entity: Names = Field(min_length=1)
    timestamp: Timestamp | None = None
    created: Timestamp | None = None  # when a row became known
    ttl: Duration | None = None
    aggregate: dict[str, Aggregate] = Field(default_factory=dict)
    labels: dict[str, LateLabel] = Field(default_factory=dict)  # aggregated columns that are known only later
    refresh: Duration | None = None  # how often `adloom up` materializes it
    expectations: Annotated[Expectations, AFFECTS_NOTHING_STORED] = ()

    @classmethod
    def _expand(cls, given: Any) -> Any:
        """List each aggregate as a numeric feature."""
        if isinstance(given, dict) and isinstance(given.get("aggregate"), dict) and not given.get("numeric"):
            return given | {"numeric": list(given["aggregate"])}
        return given

    @property
    def sources(self) -> list[Source]:
        """The view's source, and those of the label logs that it counts."""
        logs = [label.log.source for label in self.labels.values() if label.log]
        return [self.source, *logs] if self.source else []

    @property
    def period_us(self) -> int:
        """The time between refreshes, in microseconds. Aggregates are as of the last multiple of it."""
        return (self.refresh or DEFAULT_REFRESH) // timedelta(microseconds=1)

    @property
    def blank(self) -> tuple[float | None, ...]:
        """The features of an entity that has no row, or no event."""
        zeros = {name for name, rule in self.aggregate.items() if rule.is_zero_without_events}
        return tuple(0.0 if name in zeros else None for name in self.names)

    def digest(self) -> str:
        """Identify what the view's features mean. Its rows are stored under this digest."""
        # Aggregates are as of the last refresh. Plain features mean the same however often they are refreshed.
        view = self if self.aggregate else self.model_copy(update={"refresh": None})
        return digest_affecting(Effect.VIEW_ROWS, view)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        source = self.source
        if bool(source) == bool(self.feast):
            raise ValueError("a view needs either a source or a feast repository")
        if not self.names:
            raise ValueError("a view needs features under numeric, categorical, lists or aggregate")
        if self.aggregate and self.names != tuple(self.aggregate):
            raise ValueError("a view has aggregates or plain features. Put them in two views")
        if (self.ttl or self.created or self.aggregate) and not self.timestamp:
            raise ValueError("ttl, created and aggregate need a timestamp")
        if source and source.window:
            raise ValueError("a view's source has no window: use ttl")
        if source and (source.exclude or source.max_age) and not self.timestamp:
            raise ValueError("exclude and max_age need a timestamp")
        if not all(self._can_be_late(name, label) for name, label in self.labels.items()):
            raise ValueError('each of labels must be a column under aggregate, or "*" with a delay')
        if self.aggregate and self.ttl:
            raise ValueError("aggregates have windows, and no ttl")
        if self.feast and self.timestamp:
            raise ValueError("a Feast repository has its own timestamp and ttl")
        if self.enforce_ttl is not None and not self.feast:
            raise ValueError("enforce_ttl is for a view in a Feast repository")
        if set(self.entity) & set(self.names):
            raise ValueError("a column cannot be both the entity and a feature")
        return self

    def _can_be_late(self, name: str, label: LateLabel) -> bool:
        if name == WHOLE_EVENT:
            return label.delay is not None
        return any(rule.column == name for rule in self.aggregate.values())


def entity_columns(views: dict[str, View]) -> tuple[str, ...]:
    """List the keys that a row must bring to look its features up: those that no earlier view supplies."""
    needed: list[str] = []
    supplied: set[str] = set()
    for view in views.values():
        needed += [key for key in view.entity if key not in supplied]
        supplied.update(view.by_form.categorical)
    return tuple(dict.fromkeys(needed))
