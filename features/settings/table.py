"""A model's labelled rows."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from ...infra.durations import Duration
from ...infra.settings import Section
from .effects import AFFECTS_NOTHING_STORED, Affects, DoesNotAffect, Effect
from .fields import Fields
from .labels import LabelLog
from .source import Source, Timestamp
from .spelling import NumberMarks
from .values import Expectations, Fraction, Names, is_number
from .view import View


class Classes(Section):
    """How a click label is spelled."""

    positive: Names
    negative: Names


class Split(Section):
    """Each part is a share of the rows, a span of time, or a source of its own."""

    validation: Fraction | Duration | str = Field(default=0.1, union_mode="left_to_right")
    holdout: Fraction | Duration | str = Field(default=0.1, union_mode="left_to_right")

    @property
    def names_files(self) -> bool:
        return isinstance(self.validation, str) or isinstance(self.holdout, str)

    @model_validator(mode="before")
    @classmethod
    def _shares_in_range(cls, given: Any) -> Any:
        for share in given.values() if isinstance(given, dict) else ():
            if is_number(share) and not 0 < float(share) < 0.5:
                raise ValueError(f"{share} is not a share between 0 and 0.5")
        return given


def _label_kind(given: Any) -> str:
    return "log" if isinstance(given, dict | LabelLog) else "column"


ColumnOrLog = Annotated[Annotated[str, Tag("column")] | Annotated[LabelLog, Tag("log")], Discriminator(_label_kind)]


def _with_number_marks(source: dict[str, Any]) -> dict[str, Any]:
    """Stored versions spell some numbers through `derive`, which would misread them in any other format."""
    derive, numbers = dict(source["derive"]), {}
    for name, sql in source["derive"].items():
        column = 'CAST("' + str(name).replace('"', '""') + '" AS VARCHAR)'
        unspaced = column
        for space in (" ", "\N{NO-BREAK SPACE}", "\N{NARROW NO-BREAK SPACE}"):
            unspaced = f"REPLACE({unspaced}, '{space}', '')"
        spellings: dict[str, NumberMarks] = {
            f"REPLACE({column}, ',', '')": "1,234.5",
            f"REPLACE(REPLACE({column}, '.', ''), ',', '.')": "1.234,5",
            f"REPLACE({unspaced}, ',', '.')": "1 234,5",
        }
        if isinstance(sql, str) and sql in spellings:
            numbers[name] = spellings[derive.pop(name)]
    return source | {"numbers": numbers, "derive": derive}


class Table(Fields):
    """A model's labelled rows."""

    task: Annotated[Literal["click", "segments"], Affects(Effect.LABEL)] = "click"
    source: Annotated[Source, DoesNotAffect(Effect.WARM_START)]
    label: Annotated[ColumnOrLog, Affects(Effect.LABEL)]
    label_delay: Duration | None = None  # younger rows are left out
    label_entities: Annotated[str | None, Affects(Effect.LABEL)] = None  # a view whose other entities have no segment
    classes: Annotated[Classes | None, Affects(Effect.LABEL)] = None
    timestamp: Timestamp | None = None
    features: Names = ()  # views, looked up by entity
    group: str | None = None
    row_id: str | None = None
    weight: str | None = None
    training_only: dict[str, str] = Field(default_factory=dict)  # field -> its value when serving
    optional: Names = ()  # inputs that a request may leave out
    split: Annotated[Split, DoesNotAffect(Effect.WARM_START)] = Split()
    expectations: Annotated[Expectations, AFFECTS_NOTHING_STORED] = ()

    @field_validator("source", mode="before")
    @classmethod
    def _spelling_belongs_to_the_reader(cls, given: Any) -> Any:
        has_derive = isinstance(given, dict) and isinstance(given.get("derive"), dict)
        return _with_number_marks(given) if has_derive and not given.get("numbers") else given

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
            if name in self.numeric and not is_number(value):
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
