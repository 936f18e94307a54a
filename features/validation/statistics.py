"""The statistics that drift is judged on, and how they are measured for each slice of a source."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl
from pydantic import BaseModel

from ..encoding.hashing import hash_column
from ..settings import RESERVED_PREFIX
from ..sources.columns import LABEL, ROW_ID, TIME, Column
from ..sources.snapshot import evenly_spaced_rows
from .slices import SLICE, Slices

SAMPLE_ROWS = 100_000  # for the distribution of each column. Counts use every row.
MAX_USUAL_KEYS = 200  # of a column
MIN_USUAL_KEY_ROWS = 10  # in the sample
_HASH_PREFIX = RESERVED_PREFIX + "hash_"  # before the name of a column of keys

# Baselines store these names, and other modules single them out.
LABEL_RATE = "label rate"
SHARE_REPEATED = "share of repeated rows"
SHARE_MISSING = "share missing"
SHARE_WITH_FEATURES = "share with features"
TYPICAL_SIZE = "typical size"

# What was measured on one slice, or on several pooled. Baselines store it. Its keys are "rows", "sampled" (how many of
# them are in the sample) and each statistic's `key`, with its `spread_key` and `count_key` if it is a scale.
Measurements = dict[str, float | None]


class Reference(BaseModel):
    """What is usual for each column. Every slice is measured against the same one."""

    ranges: dict[str, tuple[float, float, float]] = {}  # of each numeric column: its least, median and greatest value
    key_hashes: dict[str, list[int]] = {}  # of each categorical column's usual keys, commonest first

    def without(self, columns: Collection[str]) -> Reference:
        return Reference(
            ranges={name: usual for name, usual in self.ranges.items() if name not in columns},
            key_hashes={name: usual for name, usual in self.key_hashes.items() if name not in columns},
        )

    def completed(self, sample: pl.DataFrame, columns: Sequence[Column]) -> Reference:
        """Add what is usual in the sample, for the columns that this does not know."""
        known = {*self.ranges, *self.key_hashes}
        added = reference_of(sample, [column for column in columns if column.target not in known])
        return Reference(ranges=self.ranges | added.ranges, key_hashes=self.key_hashes | added.key_hashes)


@dataclass(frozen=True)
class Statistic:
    """A number that is computed for each slice, and how far it may move.

    | kind | `expression` gives | `slack` is |
    | --- | --- | --- |
    | share | a share of the rows | added |
    | odds | a share of the rows | a factor on its odds |
    | rate | a count per row | a factor |
    | scale | each row's log10, of which the mean is taken | added to that mean |
    """

    name: str
    column: str | None
    expression: pl.Expr
    slack: float  # how far it may move beyond the past's extremes, apart from sampling error
    kind: Literal["share", "odds", "rate", "scale"] = "share"
    exact: bool = False  # whether it is computed on every row, rather than on the sample

    @property
    def key(self) -> str:
        return f"{self.name}:{self.column}"

    @property
    def spread_key(self) -> str:
        return f"{self.key}:spread"

    @property
    def count_key(self) -> str:
        return f"{self.key}:count"

    def widened(self, extreme: float, direction: Literal[-1, 1]) -> float:
        """Move a past extreme down (-1) or up (1) by the slack."""
        if self.kind == "odds":
            factor = self.slack**direction
            return extreme * factor / (1 - extreme + extreme * factor)
        if self.kind == "rate":
            return extreme * self.slack**direction
        return extreme + direction * self.slack

    def standard_error(self, true_value: float, measured: Measurements) -> float:
        """Give the standard error in a slice like the measured one, if the statistic had this true value."""
        if self.kind == "scale":
            return (measured[self.spread_key] or 0) / math.sqrt(measured[self.count_key] or 1)
        rows = measured["rows" if self.exact else "sampled"] or 1
        variance = true_value if self.kind == "rate" else true_value * (1 - true_value)
        return math.sqrt(max(variance, 1 / rows) / rows)


def split_key(key: str) -> tuple[str, str]:
    """Give the name and the column of the statistic that a key of `Measurements` belongs to.

    >>> split_key("typical size:bid:spread")
    ('typical size', 'bid')
    """
    name, _, column = key.removesuffix(":spread").removesuffix(":count").partition(":")
    return name, column


def sample_of(rows: pl.LazyFrame, columns: Sequence[Column]) -> pl.DataFrame:
    """Take evenly spaced rows, and add the hash of each key, since a baseline holds only hashes."""
    sample = evenly_spaced_rows(rows, SAMPLE_ROWS)
    keyed = [column.target for column in columns if sample[column.target].dtype == pl.String]
    sample = sample.with_columns(pl.Series(_HASH_PREFIX + name, hash_column(sample[name])) for name in keyed)
    return sample.with_columns(pl.when(pl.col(name).is_not_null()).then(pl.col(_HASH_PREFIX + name)) for name in keyed)


def reference_of(sample: pl.DataFrame, columns: Sequence[Column]) -> Reference:
    """Find what is usual for each column of a sample."""
    reference = Reference()
    categories = []
    for column in columns:
        values = sample[column.target]
        if values.dtype == pl.Float64:
            finite = values.filter(values.is_finite())
            if len(finite):
                reference.ranges[column.target] = (finite.min(), finite.median(), finite.max())  # pyright: ignore
        elif values.dtype == pl.String:
            categories.append(column.target)
    has_several_slices = sample[SLICE].n_unique() > 1
    usual_keys = pl.collect_all([_usual_keys(sample, target, has_several_slices) for target in categories])
    for target, usual in zip(categories, usual_keys, strict=True):
        reference.key_hashes[target] = usual["key"].to_list()
    return reference


def statistics_for(schema: pl.Schema, columns: Sequence[Column], reference: Reference) -> Iterator[Statistic]:
    """Give the statistics of a source: first those of whole rows, and then each column's."""
    if LABEL in schema:
        if schema[LABEL] == pl.List:
            yield Statistic(LABEL_RATE, None, pl.col(LABEL).list.len().mean(), slack=2, kind="rate", exact=True)
        else:
            yield Statistic(LABEL_RATE, None, pl.col(LABEL).mean(), slack=2, kind="odds", exact=True)
    if ROW_ID in schema or TIME in schema:  # otherwise equal rows may well be different events
        declared = {column.target for column in columns} | ({LABEL} & set(schema))
        identity = pl.col(ROW_ID) if ROW_ID in schema else pl.struct(sorted(declared)).hash()
        repeated = (identity.count() - identity.drop_nulls().n_unique()) / pl.len()
        yield Statistic(SHARE_REPEATED, None, repeated, slack=0.1, exact=True)

    for column in columns:
        values = pl.col(column.target)
        dtype = schema[column.target]
        if column.target != LABEL and dtype in (pl.Float64, pl.String, pl.List):
            is_missing = values.list.len() == 0 if dtype == pl.List else values.is_null()
            yield Statistic(SHARE_MISSING, column.name, is_missing.mean(), slack=0.25)
        if dtype == pl.Float64 and column.target in reference.ranges:
            yield from _number_statistics(column, reference.ranges[column.target])
        elif dtype == pl.String and reference.key_hashes.get(column.target):
            yield from _category_statistics(column, reference.key_hashes[column.target])


def measure(slices: Slices, sample: pl.DataFrame, statistics: Sequence[Statistic]) -> dict[str, Measurements]:
    """Compute the statistics of each slice, and give them by its name."""
    on_all_rows = {"rows": pl.len()}
    on_sample = {"sampled": pl.len()}
    for statistic in statistics:
        if statistic.kind == "scale":
            on_sample[statistic.key] = statistic.expression.mean()
            on_sample[statistic.spread_key] = statistic.expression.std()
            on_sample[statistic.count_key] = statistic.expression.count()
        elif statistic.exact:
            on_all_rows[statistic.key] = statistic.expression
        else:
            on_sample[statistic.key] = statistic.expression
    exact = slices.rows.group_by(SLICE).agg(**on_all_rows)
    sampled = sample.lazy().group_by(SLICE).agg(**on_sample)
    measured = exact.join(sampled, on=SLICE, how="left").sort(SLICE).collect()
    return {slices.names[row.pop(SLICE)]: row for row in measured.iter_rows(named=True)}


def pooled(slices: Collection[Measurements], statistics: Sequence[Statistic]) -> Measurements:
    """Give the statistics of several slices together, as weighted means."""
    whole: Measurements = {"rows": _total(slices, "rows"), "sampled": _total(slices, "sampled")}
    for statistic in statistics:
        parts = [measured for measured in slices if measured[statistic.key] is not None]
        if statistic.kind == "scale":
            whole[statistic.key] = _weighted_mean(parts, statistic.key, weight=statistic.count_key)
            whole[statistic.spread_key] = _weighted_mean(parts, statistic.spread_key, weight=statistic.count_key)
            whole[statistic.count_key] = _total(parts, statistic.count_key)
        else:
            whole[statistic.key] = _weighted_mean(parts, statistic.key, weight="rows")
    return whole


def _usual_keys(sample: pl.DataFrame, target: str, has_several_slices: bool) -> pl.LazyFrame:
    """Find the keys that recur, commonest first. They must do so across slices: one day's invoice numbers do not."""
    spans_slices = pl.col(SLICE).min() < pl.col(SLICE).max() if has_several_slices else pl.lit(True)
    counts = sample.lazy().group_by(key=pl.col(_HASH_PREFIX + target)).agg(rows=pl.len(), spans_slices=spans_slices)
    usual = counts.drop_nulls().filter(pl.col("rows") >= MIN_USUAL_KEY_ROWS, "spans_slices")
    return usual.sort("rows", "key", descending=True).head(MAX_USUAL_KEYS)


def _number_statistics(column: Column, usual_range: tuple[float, float, float]) -> Iterator[Statistic]:
    values = pl.col(column.target)
    least, median, most = usual_range
    magnitudes = values.filter((values != 0) & values.is_finite()).abs().log10()
    is_far_outside = ~values.is_between(2 * least - most, 2 * most - least)  # by more than the range's own width
    yield Statistic(TYPICAL_SIZE, column.name, magnitudes, slack=0.3, kind="scale")  # 10 ** 0.3 is a factor of 2
    yield Statistic("share below zero", column.name, (values < 0).mean(), slack=0.3)
    yield Statistic("share of zeros", column.name, (values == 0).mean(), slack=0.35)
    yield Statistic("share above the usual median", column.name, (values > median).mean(), slack=0.3)
    yield Statistic("share far outside the usual range", column.name, is_far_outside.mean(), slack=0.1)


def _category_statistics(column: Column, usual_hashes: Sequence[int]) -> Iterator[Statistic]:
    hashes = pl.col(_HASH_PREFIX + column.target)
    is_usual = hashes.is_in(pl.Series(usual_hashes, dtype=pl.UInt64).implode())
    is_commonest = hashes == pl.lit(usual_hashes[0], pl.UInt64)
    yield Statistic("share with a usual value", column.name, is_usual.mean(), slack=0.35)
    yield Statistic("share with the commonest value", column.name, is_commonest.mean(), slack=0.35)


def _total(slices: Collection[Measurements], key: str) -> float:
    return sum(measured[key] or 0 for measured in slices)


def _weighted_mean(slices: Collection[Measurements], key: str, *, weight: str) -> float | None:
    total_weight = _total(slices, weight)
    if not total_weight:
        return None
    return sum((measured[key] or 0) * (measured[weight] or 0) for measured in slices) / total_weight
