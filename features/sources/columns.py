"""The columns that a model or a view reads: each one's name, its role, and the function that gives it its type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from ..keys import key_column
from ..settings import RESERVED_PREFIX, Aggregate, Fields, LabelLog, Table, Timestamp, View, entity_columns
from ..values.labels import DEFAULT_CLASSES, click_labels, segment_labels
from ..values.lists import holds_vectors, weighted_lists
from ..values.numbers import numbers, row_weights
from ..values.times import INSTANT as INSTANT
from ..values.times import instants, optional_instants
from ..values.types import Role, Typed, roles_of
from .list_text import is_in_brackets, looks_printed

if TYPE_CHECKING:
    from .derivation import Derivation

# Typed columns that are not inputs, under names that no input can have.
LABEL, TIME, GROUP, ROW_ID, WEIGHT = (RESERVED_PREFIX + n for n in ("label", "time", "group", "row", "weight"))
CREATED = RESERVED_PREFIX + "created"

_BRACKETS_ADVICE = "Fix the value. For text such as ['a', 'b'], set the source's `lists: {COLUMN: brackets}`."
_LIST_ADVICE = (
    f"{_BRACKETS_ADVICE} If it is a vector, `derive` each number with ARRAY_GET, and list those under numeric."
)
_SEGMENTS_ADVICE = f"{_BRACKETS_ADVICE} In place of a vector of flags, write the names, or a map of names to flags."


@dataclass(frozen=True)
class Column:
    name: str  # in the source
    target: str  # in the typed frame
    convert: Callable[[pl.Series], Typed]
    expected: str = "a single value"
    advice: str = "Fix the value."
    role: Role | None = "key"  # None takes a column of any type
    # Whether to refuse lists that cannot be meant as keys. A stored version may have learnt from such, and scores them.
    is_learnt_from: bool = field(default=False, compare=False)
    derivation: Derivation | None = field(default=None, hash=False)  # by default, the source's own

    @property
    def nested(self) -> bool:
        """Whether a value may be a list."""
        return self.role in ("list", None)

    def typed(self, raw: pl.Series) -> Typed:
        """Give the values in this column's type, and mark those that do not fit."""
        if self.role and self.role not in roles_of(raw.dtype):
            return self.blank(len(raw)), raw.is_not_null() if raw.count() else self.convert(_nulls(len(raw)))[1]
        values, bad = self.convert(raw)
        if self.is_learnt_from and self.role == "list":
            if holds_vectors(raw):
                return values, values.list.len() > 0
            if raw.dtype == pl.String and looks_printed(raw):
                return values, is_in_brackets(raw).fill_null(False)
        return values, bad

    def blank(self, rows: int) -> pl.Series:
        return self.convert(_nulls(rows))[0].alias(self.target)

    def among(self, declared: Sequence[Column]) -> Column:
        """The declared column that reads the same values, or else a copy under a name of its own."""
        for column in declared:
            if (column.name, column.convert, column.derivation) == (self.name, self.convert, self.derivation):
                return column
        kind = getattr(self.convert, "__name__", None) or self.expected
        way = self.derivation.digest()[:12] if self.derivation else ""
        return replace(self, target=f"{RESERVED_PREFIX}{kind}{way}_{self.name}")


def _nulls(rows: int) -> pl.Series:
    return pl.repeat(None, rows, dtype=pl.String, eager=True)


def keys(raw: pl.Series) -> Typed:
    return key_column(raw), None


def field_columns(fields: Fields) -> list[Column]:
    advice = "Fix the value, or list the column under categorical."
    return [
        *(Column(name, name, numbers, "a number", advice, role="number") for name in fields.numeric),
        *(Column(name, name, keys, advice="List the column under lists.") for name in fields.categorical),
        *(Column(name, name, weighted_lists, "a list of keys", _LIST_ADVICE, role="list") for name in fields.lists),
    ]


def time_column(timestamp: Timestamp) -> Column:
    expected = f"a time in the format {timestamp.format}" if timestamp.format else "an ISO 8601 time"
    advice = (
        "Fix the value, or set `timestamp: {column: ..., format: ...}` to a strftime pattern or epoch_s. "
        "An epoch needs its own unit. Write an offset for a zone with several meanings, such as CST, "
        "and for an hour in which the clocks change."
    )
    return Column(timestamp.column, TIME, partial(instants, timestamp.format), expected, advice, role="time")


def label_column(table: Table) -> Column:
    assert isinstance(table.label, str)
    if table.task == "segments":
        return Column(table.label, LABEL, segment_labels, "a list of segments", _SEGMENTS_ADVICE, role="list")
    classes = table.classes or DEFAULT_CLASSES
    expected = f"a class ({', '.join(classes.positive + classes.negative)})"
    advice = "Fix the value, or spell the classes out with `classes: {positive: ..., negative: ...}`."
    return Column(table.label, LABEL, partial(click_labels, classes), expected, advice)


def input_columns(table: Table, views: dict[str, View]) -> list[Column]:
    """What a row must bring to be scored."""
    lookups = [Column(key, key, keys) for key in entity_columns(views) if key not in table.names]
    return field_columns(table) + lookups


def with_constants(typed: pl.DataFrame, table: Table) -> pl.DataFrame:
    """The rows as serving sees them: each `training_only` input holds its constant."""
    return typed.with_columns(
        column.typed(pl.repeat(table.training_only[column.name], len(typed), eager=True))[0].alias(column.name)
        for column in field_columns(table)
        if column.name in table.training_only
    )


def table_columns(table: Table, views: dict[str, View]) -> list[Column]:
    """What a row must bring to be trained on."""
    columns = [*input_columns(table, views), *([label_column(table)] if table.label_column else [])]
    columns += [Column(name, to, keys) for name, to in ((table.group, GROUP), (table.row_id, ROW_ID)) if name]
    if table.weight:
        columns.append(Column(table.weight, WEIGHT, row_weights, "a weight of zero or more", role="number"))
    return _to_learn_from(columns) + ([time_column(table.timestamp)] if table.timestamp else [])


def _to_learn_from(columns: list[Column]) -> list[Column]:
    return [replace(column, is_learnt_from=True) for column in columns]


def aggregated_column(rule: Aggregate) -> Column | None:
    if rule.column == "*" or rule.function == "time_since_last":
        return None
    if rule.function in ("count", "distinct"):
        return Column(rule.column, "", keys).among([])
    return Column(rule.column, "", numbers, "a number", role="number").among([])


def known_at(label: str) -> str:
    """Name the column that holds the time at which each value of a view's late label became known."""
    return f"{RESERVED_PREFIX}known_{label}"


def log_key_columns(log: LabelLog) -> list[Column]:
    return [Column(name, name, keys).among([]) for name in log.key]


def view_columns(view: View) -> list[Column]:
    logged = {name: label.log for name, label in view.labels.items() if label.log}
    rules = [rule for rule in view.aggregate.values() if rule.column not in logged]
    aggregated = {column.target: column for rule in rules if (column := aggregated_column(rule))}
    aggregated |= {column.target: column for log in logged.values() for column in log_key_columns(log)}
    for name, label in view.labels.items():
        if label.known_at:
            column = time_column(label.known_at)
            convert = partial(optional_instants, label.known_at.format)
            aggregated[known_at(name)] = replace(column, target=known_at(name), convert=convert)
    columns = [Column(key, key, keys) for key in view.entity]
    columns += aggregated.values() if view.aggregate else _to_learn_from(field_columns(view))
    if view.timestamp:
        columns.append(time_column(view.timestamp))
    return columns + ([replace(time_column(view.created), target=CREATED)] if view.created else [])
