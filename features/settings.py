"""The parts of the project file that describe data."""

import re
from collections import Counter
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ..infra.settings import Section

RESERVED_PREFIX = "_adloom_"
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
Fraction = Annotated[float, Field(gt=0, lt=0.5)]


class Source(Section):
    path: str = Field(min_length=1)  # a file, folder or glob, relative to the project file
    format: Literal["parquet", "csv", "xc"] | None = None  # by default, from each file's name
    separator: str | None = Field(default=None, pattern=r"^[\t -~]$")
    columns: Names | None = None  # the names, for files without a header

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


class View(Fields):
    """A Feast feature view."""

    source: Source
    entity: Names = Field(min_length=1)
    timestamp: Timestamp | None = None
    ttl: Duration | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.names:
            raise ValueError("a view needs at least one feature under numeric, categorical or lists")
        if self.ttl and not self.timestamp:
            raise ValueError("a ttl needs a timestamp")
        if both := set(self.entity) & set(self.names):
            raise ValueError(f'"{min(both)}" is both the entity and a feature')
        return self


class Split(Section):
    """Each part is a share of the rows, or a source of its own."""

    validation: Fraction | str = Field(default=0.1, union_mode="left_to_right")
    holdout: Fraction | str = Field(default=0.1, union_mode="left_to_right")

    @model_validator(mode="before")
    @classmethod
    def _shares_in_range(cls, given: Any) -> Any:
        for share in given.values() if isinstance(given, dict) else ():
            if _is_number(share) and not 0 < float(share) < 0.5:
                raise ValueError(f"{share} is not a share between 0 and 0.5")
        return given


class Table(Fields):
    """A model's labelled rows."""

    task: Literal["click", "segments"] = "click"
    source: Source
    label: str
    classes: Classes | None = None
    timestamp: Timestamp | None = None
    features: Names = ()  # views, looked up by entity
    group: str | None = None
    row_id: str | None = None
    weight: str | None = None
    training_only: dict[str, str] = Field(default_factory=dict)  # field -> its value when serving
    optional: Names = ()  # inputs that a request may leave out
    split: Split = Split()

    @model_validator(mode="after")
    def _has_inputs(self) -> Self:
        if not self.names and not self.features:
            raise ValueError("a model needs inputs: list columns under numeric, categorical or lists")
        if self.label in (*self.names, self.group, self.row_id, self.weight):
            raise ValueError(f'"{self.label}" is the label, so it cannot be used as anything else')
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
