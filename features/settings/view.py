"""A feature view."""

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
_SPELLINGS = {"distinct_count": "distinct", "count_distinct": "distinct", "avg": "mean"}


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
        if isinstance(given, dict) and isinstance(given.get("aggregate"), dict) and not given.get("numeric"):
            return given | {"numeric": list(given["aggregate"])}
        return given

    @property
    def sources(self) -> list[Source]:
        """Its own, and those of the label logs that it counts."""
        logs = [label.log.source for label in self.labels.values() if label.log]
        return [self.source, *logs] if self.source else []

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
        """Identify what the view's features mean. Its rows are stored under this digest."""
        # Aggregates are as of the last refresh. Plain features mean the same however often they are refreshed.
        view = self if self.aggregate else self.model_copy(update={"refresh": None})
        return digest_affecting(Effect.VIEW_ROWS, view)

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
            'each of labels must be a column under aggregate, or "*" with a delay': [
                name
                for name, label in self.labels.items()
                if not (
                    label.delay if name == WHOLE_EVENT else name in (rule.column for rule in self.aggregate.values())
                )
            ],
            "aggregates have windows, and no ttl": self.aggregate and self.ttl,
            "a Feast repository has its own timestamp and ttl": self.feast and self.timestamp,
            "enforce_ttl is for a view in a Feast repository": self.enforce_ttl is not None and not self.feast,
            "a column cannot be both the entity and a feature": set(self.entity) & set(self.names),
        }
        if fault := next((message for message, found in faults.items() if found), None):
            raise ValueError(fault)
        return self


def entity_columns(views: dict[str, View]) -> tuple[str, ...]:
    """The keys that a row must bring: those that no earlier view supplies."""
    needed: dict[str, None] = {}
    supplied: set[str] = set()
    for view in views.values():
        needed |= dict.fromkeys(key for key in view.entity if key not in supplied)
        supplied |= set(view.categorical)
    return tuple(needed)
