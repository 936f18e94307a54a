"""Turns a raw column into the one type that its role needs, and marks the values that do not fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from ..keys import key_column, key_of
from ..settings import RESERVED_PREFIX, Aggregate, Classes, Fields, LabelLog, Table, Timestamp, View, entity_columns

if TYPE_CHECKING:
    from .derivation import Derivation

# Typed columns that are not inputs, under names that no input can have.
LABEL, TIME, GROUP, ROW_ID, WEIGHT = (RESERVED_PREFIX + n for n in ("label", "time", "group", "row", "weight"))
CREATED = RESERVED_PREFIX + "created"

INSTANT = pl.Datetime("us", "UTC")
WEIGHTED_LIST = pl.List(pl.Struct({"key": pl.String, "weight": pl.Float64}))
LIST_SEPARATOR = "|"
MISSING_NUMBERS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "\\n"]
DEFAULT_CLASSES = Classes(positive=("1", "true", "yes"), negative=("0", "false", "no"))
_ISO_FORMATS = ("%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M%#z", "%Y-%m-%d %H:%M", "%F")
_MICROSECONDS = {"epoch_s": 10**6, "epoch_ms": 10**3, "epoch_us": 1}
EXCEL, _EXCEL_DAYS_TO_1970 = "excel", 25_569  # a spreadsheet's dates are days since 1899-12-30

Typed = tuple[pl.Series, pl.Series | None]  # the values, and which rows did not fit


@dataclass(frozen=True)
class Column:
    name: str  # in the source
    target: str  # in the typed frame
    convert: Callable[[pl.Series], Typed]
    expected: str = "a single value"
    advice: str = "Fix the value."
    nested: bool = False  # whether lists are welcome
    derivation: Derivation | None = field(default=None, hash=False)  # by default, the source's own

    def typed(self, raw: pl.Series) -> Typed:
        if raw.dtype.is_nested() and not self.nested:
            return self.blank(len(raw)), raw.is_not_null()
        return self.convert(raw)

    def blank(self, rows: int) -> pl.Series:
        return self.convert(pl.repeat(None, rows, dtype=pl.String, eager=True))[0].alias(self.target)

    def among(self, declared: Sequence[Column]) -> Column:
        """The declared column that reads the same values, or else a copy under a name of its own."""
        for column in declared:
            if (column.name, column.convert, column.derivation) == (self.name, self.convert, self.derivation):
                return column
        kind = getattr(self.convert, "__name__", None) or self.expected
        way = self.derivation.digest()[:12] if self.derivation else ""
        return replace(self, target=f"{RESERVED_PREFIX}{kind}{way}_{self.name}")


def numbers(raw: pl.Series) -> Typed:
    if raw.dtype.is_numeric() or raw.dtype == pl.Boolean:
        return raw.cast(pl.Float64).fill_nan(None), None
    text = raw.cast(pl.String)
    values = text.cast(pl.Float64, strict=False)
    if values.null_count() == text.null_count():
        return values.fill_nan(None), None
    text = text.str.strip_chars().str.to_lowercase().replace({"true": "1", "false": "0"})
    values = text.cast(pl.Float64, strict=False)
    return values.fill_nan(None), values.is_null() & ~text.is_in(MISSING_NUMBERS).fill_null(True)


def row_weights(raw: pl.Series) -> Typed:
    values, _ = numbers(raw)
    return values, ~((values >= 0) & values.is_finite()).fill_null(False)


def keys(raw: pl.Series) -> Typed:
    return key_column(raw), None


def weighted_lists(raw: pl.Series) -> Typed:
    """Lists of keys, lists of (key, weight) pairs, or text such as "a|b". Missing is the empty list."""
    if isinstance(raw.dtype, pl.Struct):
        return pl.Series([[]] * len(raw), dtype=WEIGHTED_LIST), raw.is_not_null()
    if not raw.dtype.is_nested():
        raw = key_column(raw).str.split(LIST_SEPARATOR)
    items = raw.to_frame("item").with_row_index().explode("item").drop_nulls()
    item = items["item"]
    if isinstance(item.dtype, pl.Struct) and len(item.dtype.fields) == 2:
        item, weight = item.struct.unnest().get_columns()
        weight, _ = numbers(weight)
    else:
        weight = pl.ones(len(item), eager=True)
    if item.dtype.is_nested():
        return pl.Series([[]] * len(raw), dtype=WEIGHTED_LIST), raw.is_not_null()
    entries = pl.DataFrame({"index": items["index"], "key": key_column(item), "weight": weight}).drop_nulls("key")
    rows = pl.int_range(len(raw), dtype=pl.UInt32, eager=True).to_frame("index")
    sound = pl.col("weight").is_finite().fill_null(False).all()
    grouped = entries.group_by("index").agg(items=pl.struct("key", "weight"), sound=sound)
    joined = rows.join(grouped, on="index", how="left", maintain_order="left")
    return joined["items"].cast(WEIGHTED_LIST).fill_null([]), ~joined["sound"].fill_null(True)


def segment_labels(raw: pl.Series) -> Typed:
    items, bad = weighted_lists(raw)
    return items.list.eval(pl.element().struct["key"]).list.unique(maintain_order=True), bad


def click_labels(classes: Classes, raw: pl.Series) -> Typed:
    spellings = {
        (key_of(word) or "").lower(): value
        for value, words in enumerate((classes.negative, classes.positive))
        for word in words
    }
    values = key_column(raw).str.to_lowercase().replace_strict(spellings, default=None, return_dtype=pl.Int8)
    return values, values.is_null()


def instants(pattern: str | None, raw: pl.Series) -> Typed:
    """No zone means UTC. A missing time does not fit: the row could be neither split nor joined."""
    if isinstance(raw.dtype, pl.Datetime | pl.Date):
        values = raw.cast(INSTANT)
    elif pattern == EXCEL:
        return instants("epoch_s", ((numbers(raw)[0] - _EXCEL_DAYS_TO_1970) * 86_400).round())
    elif pattern in _MICROSECONDS:
        micros = (numbers(raw)[0] * _MICROSECONDS[pattern]).round()
        plausible = pl.when(micros.abs() < 1e16).then(micros)  # beyond the year 2286, the unit is wrong
        values = pl.select(plausible.cast(pl.Int64).cast(INSTANT)).to_series()
    else:
        text = key_column(raw)
        if pattern is None:
            # %Y alone would also read the 24 of 24-01-02 as a year.
            iso = pl.when(text.str.contains(r"^\d{4}-")).then(text.str.replace("T", " ", literal=True))
            text = pl.select(iso).to_series()
        elif "%H" in pattern and "%M" not in pattern:  # Polars refuses an hour without minutes
            text, pattern = text + " 00", pattern + " %M"
        values = pl.Series([None] * len(raw), dtype=INSTANT)
        for form in [pattern] if pattern else _ISO_FORMATS:
            if values.null_count():
                values = values.fill_null(text.str.to_datetime(form, time_unit="us", strict=False).cast(INSTANT))
    return values, values.is_null()


def optional_instants(pattern: str | None, raw: pl.Series) -> Typed:
    values, _ = instants(pattern, raw)
    return values, values.is_null() & key_column(raw).is_not_null()


def field_columns(fields: Fields) -> list[Column]:
    advice = "Fix the value, or list the column under categorical."
    return [
        *(Column(name, name, numbers, "a number", advice) for name in fields.numeric),
        *(Column(name, name, keys, advice="List the column under lists.") for name in fields.categorical),
        *(Column(name, name, weighted_lists, "a list of keys", nested=True) for name in fields.lists),
    ]


def time_column(timestamp: Timestamp) -> Column:
    expected = f"a time in the format {timestamp.format}" if timestamp.format else "an ISO 8601 time"
    advice = "Fix the value, or set `timestamp: {column: ..., format: ...}` to a strftime pattern or epoch_s."
    return Column(timestamp.column, TIME, partial(instants, timestamp.format), expected, advice)


def label_column(table: Table) -> Column:
    assert isinstance(table.label, str)
    if table.task == "segments":
        return Column(table.label, LABEL, segment_labels, "a list of segments", nested=True)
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
        columns.append(Column(table.weight, WEIGHT, row_weights, "a weight of zero or more"))
    return columns + ([time_column(table.timestamp)] if table.timestamp else [])


def aggregated_column(rule: Aggregate) -> Column | None:
    if rule.column == "*" or rule.function == "time_since_last":
        return None
    if rule.function in ("count", "distinct"):
        return Column(rule.column, "", keys).among([])
    return Column(rule.column, "", numbers, "a number").among([])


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
    columns += aggregated.values() if view.aggregate else field_columns(view)
    if view.timestamp:
        columns.append(time_column(view.timestamp))
    return columns + ([replace(time_column(view.created), target=CREATED)] if view.created else [])
