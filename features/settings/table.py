"""The settings that describe a model's labelled rows: their source, inputs, label and split."""

from datetime import timedelta
from typing import Annotated, Any, Self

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
    """How a binary label is spelled."""

    positive: Names
    negative: Names


class Split(Section):
    """The size of the validation set and of the holdout: a share of the rows, a span of time, or a path to files."""

    validation: Fraction | Duration | str = Field(default=0.1, union_mode="left_to_right")
    holdout: Fraction | Duration | str = Field(default=0.1, union_mode="left_to_right")
    learn_holdout: bool = (
        True  # whether a version that is split by time learns its holdout too, once that has judged it
    )

    @property
    def names_files(self) -> bool:
        """Whether either part has files of its own."""
        return isinstance(self.validation, str) or isinstance(self.holdout, str)

    @model_validator(mode="before")
    @classmethod
    def _shares_in_range(cls, written: Any) -> Any:
        """Refuse a number out of range, which would otherwise be taken for a path."""
        if isinstance(written, dict):
            for share in written.values():
                if is_number(share) and not 0 < float(share) < 0.5:
                    raise ValueError(f"{share} is not a share between 0 and 0.5")
        return written


def _label_tag(label: Any) -> str:
    return "log" if isinstance(label, dict | LabelLog) else "column"


ColumnOrLog = Annotated[Annotated[str, Tag("column")] | Annotated[LabelLog, Tag("log")], Discriminator(_label_tag)]


def _with_number_marks(source: dict[str, Any]) -> dict[str, Any]:
    """Move each formula of `derive` that only respells a number to `numbers`.

    Stored versions spell some numbers through `derive`, which would misread them in any other format.
    """
    derive = dict(source["derive"])
    numbers: dict[str, NumberMarks] = {}
    for name, sql in source["derive"].items():
        marks_by_formula = _respelling_formulas(str(name))
        if isinstance(sql, str) and sql in marks_by_formula:
            numbers[name] = marks_by_formula[sql]
            del derive[name]
    return source | {"numbers": numbers, "derive": derive}


def _respelling_formulas(name: str) -> dict[str, NumberMarks]:
    """Write the SQL that `adloom init` once used for each way of marking a column's numbers."""
    column = 'CAST("' + name.replace('"', '""') + '" AS VARCHAR)'
    unspaced = column
    for space in (" ", "\N{NO-BREAK SPACE}", "\N{NARROW NO-BREAK SPACE}"):
        unspaced = f"REPLACE({unspaced}, '{space}', '')"
    return {
        f"REPLACE({column}, ',', '')": "1,234.5",
        f"REPLACE(REPLACE({column}, '.', ''), ',', '.')": "1.234,5",
        f"REPLACE({unspaced}, ',', '.')": "1 234,5",
    }


class Table(Fields):
    """A model's labelled rows. Its inputs are listed under the keys that it has from `Fields`."""

    # A name in `trainers.tasks`, which only the folders above this one look up.
    task: Annotated[str, Affects(Effect.LABEL)] = "click"
    source: Annotated[Source, DoesNotAffect(Effect.WARM_START)]
    label: Annotated[ColumnOrLog, Affects(Effect.LABEL)]
    label_delay: Duration | None = None  # younger rows are left out
    label_entities: Annotated[str | None, Affects(Effect.LABEL)] = None  # a view whose other entities have no segment
    classes: Annotated[Classes | None, Affects(Effect.LABEL)] = None
    timestamp: Timestamp | None = None
    features: Names = ()  # views, looked up by entity
    group: str | None = None  # a column whose rows stay together in a split, and share a group AUC
    row_id: str | None = None  # a column that identifies each row
    weight: str | None = None  # a column with each row's weight
    training_only: dict[str, str] = Field(default_factory=dict)  # field -> its value when serving
    optional: Names = ()  # inputs that a request may leave out
    history: bool = True  # whether a click model with a timestamp also gets the recent counts and rates of its ids
    split: Annotated[Split, DoesNotAffect(Effect.WARM_START)] = Split()
    expectations: Annotated[Expectations, AFFECTS_NOTHING_STORED] = ()

    @field_validator("source", mode="before")
    @classmethod
    def _spelling_belongs_to_the_reader(cls, source: Any) -> Any:
        if isinstance(source, dict) and isinstance(source.get("derive"), dict) and not source.get("numbers"):
            return _with_number_marks(source)
        return source

    @property
    def label_column(self) -> str | None:
        """The column that holds the label, or None if the label comes from a log."""
        return self.label if isinstance(self.label, str) else None

    @property
    def label_log(self) -> LabelLog | None:
        """The log that the label comes from, or None if the label is a column."""
        return self.label if isinstance(self.label, LabelLog) else None

    @property
    def time_to_mature(self) -> timedelta | None:
        """How old a row must be for its label to be final, or None if it is so at once."""
        return self.label_log.within if self.label_log else self.label_delay

    @model_validator(mode="after")
    def _has_inputs_apart_from_the_label(self) -> Self:
        if not self.names and not self.features:
            raise ValueError("a model needs inputs: list columns under numeric, categorical or lists")
        if self.label in (*self.names, self.group, self.row_id, self.weight):
            raise ValueError(f'"{self.label}" is the label, so it cannot be used as anything else')
        return self

    @model_validator(mode="after")
    def _has_the_timestamp_that_it_needs(self) -> Self:
        source = self.source
        splits_by_duration = any(isinstance(size, timedelta) for size in (self.split.validation, self.split.holdout))
        labels_come_late = self.label_log or self.label_delay
        selects_times = source.window or source.exclude or source.max_age
        if (splits_by_duration or labels_come_late or selects_times) and not self.timestamp:
            raise ValueError(
                "a label log, label_delay, a split by duration, window, exclude and max_age need a timestamp"
            )
        return self

    @model_validator(mode="after")
    def _training_only_names_inputs(self) -> Self:
        strays = set(self.training_only) - set(self.numeric + self.categorical)
        if strays:
            raise ValueError(f'training_only: "{min(strays)}" is not under numeric or categorical')
        for name, value in self.training_only.items():
            if name in self.numeric and not is_number(value):
                raise ValueError(f'training_only: "{name}" is numeric, so its value must be a number')
        return self


def all_fields(table: Table, views: dict[str, View]) -> Fields:
    """List everything that the network sees, by form: the table's own inputs, and then each view's features."""
    owners = [owner.by_form for owner in (table, *views.values())]
    return Fields(
        numeric=tuple(name for owner in owners for name in owner.numeric),
        categorical=tuple(name for owner in owners for name in owner.categorical),
        lists=tuple(name for owner in owners for name in owner.lists),
    )
