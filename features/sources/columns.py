"""The columns that a model or a view reads: each one's name, its role, and the function that gives it its type."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from ..inputs import reader_of
from ..inputs.categorical import keys
from ..inputs.lists import BRACKETS_ADVICE, find_lists_without_keys
from ..settings import (
    INPUT_KINDS,
    RESERVED_PREFIX,
    Aggregate,
    Fields,
    LabelKind,
    LabelLog,
    Table,
    Timestamp,
    View,
    entity_columns,
)
from ..values.labels import DEFAULT_CLASSES, click_labels, segment_labels
from ..values.numbers import numbers, row_weights
from ..values.times import instants, optional_instants
from ..values.types import Role, Typed, roles_of
from .derivation import Derivation

# The typed columns that are not inputs, under names that no input can have.
LABEL = RESERVED_PREFIX + "label"
TIME = RESERVED_PREFIX + "time"
GROUP = RESERVED_PREFIX + "group"
ROW_ID = RESERVED_PREFIX + "row"
WEIGHT = RESERVED_PREFIX + "weight"
CREATED = RESERVED_PREFIX + "created"


@dataclass(frozen=True)
class Column:
    """One column to read from a file or a frame, and how to give it its type."""

    name: str  # in the source, after `rename` and `derive`
    target: str  # in the typed frame
    convert: Callable[[pl.Series], Typed]
    expected: str = "a single value"  # this and the advice go into the message about a value that does not fit
    advice: str = "Fix the value."
    role: Role | None = "key"  # None takes a column of any type
    # Set only where rows are read for training. See `InputReader.find_mistakes`.
    find_mistakes: Callable[[pl.Series, pl.Series], pl.Series | None] | None = field(default=None, compare=False)
    derivation: Derivation | None = field(default=None, hash=False)  # by default, the source's own

    @property
    def nested(self) -> bool:
        """Whether a value may be a list."""
        return self.role in ("list", None)

    def typed(self, raw: pl.Series) -> Typed:
        """Give the values in this column's type, and mark those that do not fit."""
        if self.role and self.role not in roles_of(raw.dtype):
            # No value of this type fits. Whether a missing one does is for `convert` to say.
            blank, is_null_a_misfit = self.convert(_nulls(len(raw)))
            return Typed(blank.alias(self.target), raw.is_not_null() if raw.count() else is_null_a_misfit)
        values, is_misfit = self.convert(raw)
        is_mistake = self.find_mistakes(raw, values) if self.find_mistakes else None
        return Typed(values, is_misfit if is_mistake is None else is_mistake)

    def blank(self, rows: int) -> pl.Series:
        """Make the typed column of rows that have no value."""
        values, _ = self.convert(_nulls(rows))
        return values.alias(self.target)

    def among(self, declared: Sequence[Column]) -> Column:
        """Find the declared column that reads the same values, or else make a copy with a target that none has."""
        for column in declared:
            if (column.name, column.convert, column.derivation) == (self.name, self.convert, self.derivation):
                return column
        # Views store their snapshots under these names, so they cannot change.
        conversion = getattr(self.convert, "__name__", None) or self.expected
        derivation = self.derivation.digest()[:12] if self.derivation else ""
        return replace(self, target=f"{RESERVED_PREFIX}{conversion}{derivation}_{self.name}")


def _nulls(rows: int) -> pl.Series:
    return pl.repeat(None, rows, dtype=pl.String, eager=True)


def columns_read_by(derivation: Derivation, columns: Iterable[Column], *, current: Derivation) -> list[Column]:
    """Have columns read by a derivation, from a source whose own is `current`.

    This is how an older version is scored on today's rows. A column that both would make alike stays as it is, and any
    other gets its part of the derivation. One that the files have since renamed is found through the current `rename`.
    """
    later_renames = {old: new for old, new in current.rename.items() if old not in derivation.rename}
    updated = Derivation(rename=derivation.rename | later_renames, formulas=derivation.formulas)

    def with_its_part(column: Column) -> Column:
        part = updated.making([column.name])
        is_renamed_now = any(name in current.rename for name in part.raw_columns([column.name]))
        if part == current.making([column.name]) and not is_renamed_now:
            return column
        return replace(column, derivation=part)

    return [with_its_part(column) for column in columns]


def field_columns(fields: Fields, *, for_training: bool = False) -> list[Column]:
    """List a column for each input or feature, to be read as its kind says."""
    columns = []
    for name, kind in fields.kinds.items():
        reader = reader_of(kind)
        column = Column(
            name=name,
            target=name,
            convert=reader.read_column,
            expected=reader.expected,
            advice=reader.advice,
            role=INPUT_KINDS[kind].form,
            find_mistakes=reader.find_mistakes if for_training else None,
        )
        columns.append(column)
    return columns


def time_column(timestamp: Timestamp) -> Column:
    """Describe the column that holds each row's time."""
    return Column(
        name=timestamp.column,
        target=TIME,
        convert=partial(instants, timestamp.format),
        expected=f"a time in the format {timestamp.format}" if timestamp.format else "an ISO 8601 time",
        advice=(
            "Fix the value, or set `timestamp: {column: ..., format: ...}` to a strftime pattern or epoch_s. "
            "An epoch needs its own unit. Write an offset for a zone with several meanings, such as CST, "
            "and for an hour in which the clocks change."
        ),
        role="time",
    )


# A model's columns


def input_columns(table: Table, views: dict[str, View], *, for_training: bool = False) -> list[Column]:
    """List what a row must bring to be scored: the model's inputs, and the keys that its views are looked up by."""
    lookup_keys = [Column(key, key, keys) for key in entity_columns(views) if key not in table.names]
    return field_columns(table, for_training=for_training) + lookup_keys


def training_columns(table: Table, views: dict[str, View], label_kind: LabelKind) -> list[Column]:
    """List what a row must bring to be trained on."""
    columns = input_columns(table, views, for_training=True)
    if table.label_column:
        columns.append(label_column(table, label_kind))
    if table.group:
        columns.append(Column(table.group, GROUP, keys))
    if table.row_id:
        columns.append(Column(table.row_id, ROW_ID, keys))
    if table.weight:
        columns.append(Column(table.weight, WEIGHT, row_weights, expected="a weight of zero or more", role="number"))
    if table.timestamp:
        columns.append(time_column(table.timestamp))
    return columns


def label_column(table: Table, label_kind: LabelKind) -> Column:
    """Describe the column that holds the label, for a table whose label does not come from a log."""
    assert isinstance(table.label, str)
    if label_kind == "sets":
        return Column(
            name=table.label,
            target=LABEL,
            convert=segment_labels,
            expected="a list of segments",
            advice=f"{BRACKETS_ADVICE} In place of a vector of flags, write the names, or a map of names to flags.",
            role="list",
            find_mistakes=find_lists_without_keys,
        )
    classes = table.classes or DEFAULT_CLASSES
    return Column(
        name=table.label,
        target=LABEL,
        convert=partial(click_labels, classes),
        expected=f"a class ({', '.join(classes.positive + classes.negative)})",
        advice="Fix the value, or spell the classes out with `classes: {positive: ..., negative: ...}`.",
    )


def log_key_columns(log: LabelLog) -> list[Column]:
    """List the columns that match a row with its event in a label log."""
    return [Column(name, name, keys).among([]) for name in log.key]


def with_constants(typed: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Give the rows as serving sees them, with each `training_only` input holding its constant."""
    constants = []
    for column in field_columns(table):
        if column.name in table.training_only:
            text = pl.repeat(table.training_only[column.name], len(typed), eager=True)
            constants.append(column.typed(text).values.alias(column.name))
    return typed.with_columns(constants)


# A view's columns


def view_columns(view: View) -> list[Column]:
    """List what each row of a view's source must bring."""
    columns = [Column(key, key, keys) for key in view.entity]
    columns += _event_columns(view) if view.aggregate else field_columns(view, for_training=True)
    if view.timestamp:
        columns.append(time_column(view.timestamp))
    if view.created:
        columns.append(replace(time_column(view.created), target=CREATED))
    return columns


def aggregated_column(rule: Aggregate) -> Column | None:
    """Describe the column that an aggregate reads, or give None if it only counts or times events."""
    if rule.column == "*" or rule.function == "time_since_last":
        return None
    if rule.function in ("count", "distinct"):
        return Column(rule.column, "", keys).among([])
    return Column(rule.column, "", numbers, expected="a number", role="number").among([])


def known_at(label: str) -> str:
    """Name the column that holds the time at which each value of a view's late label became known."""
    return f"{RESERVED_PREFIX}known_{label}"


def _event_columns(view: View) -> list[Column]:
    """List what the aggregates need of each event, once each."""
    logs = {name: label.log for name, label in view.labels.items() if label.log}
    columns = [aggregated_column(rule) for rule in view.aggregate.values() if rule.column not in logs]
    for log in logs.values():
        columns += log_key_columns(log)
    for name, label in view.labels.items():
        if label.known_at:
            convert = partial(optional_instants, label.known_at.format)
            columns.append(replace(time_column(label.known_at), target=known_at(name), convert=convert))
    return list({column.target: column for column in columns if column}.values())
