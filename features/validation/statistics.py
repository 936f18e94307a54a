"""The statistics that drift is judged on, for each slice of a source."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import polars as pl
from pydantic import BaseModel

from ..encoding.hashing import hash_column
from ..settings import RESERVED_PREFIX
from ..sources.columns import LABEL, ROW_ID, TIME, Column
from ..sources.snapshot import thinned

SLICE = RESERVED_PREFIX + "slice"
_HASHED = RESERVED_PREFIX + "hash_"  # before the name of a column of keys
SAMPLE_ROWS = 100_000  # for the shape of each column. Counts use every row.
USUAL_KEYS = 200

Values = dict[str, float | None]  # by statistic, with "rows" and "sampled"


class Reference(BaseModel):
    """What is usual for each column. Every slice is measured against the same one."""

    ranges: dict[str, tuple[float, float, float]] = {}  # least, median, most
    key_hashes: dict[str, list[int]] = {}  # commonest first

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
    name: str
    column: str | None
    expression: pl.Expr
    slack: float  # how far it may move beyond the past's extremes, apart from sampling error
    kind: str = "share"  # or "rate" or "odds", whose slack is a factor, or "scale", a mean of log10
    exact: bool = False  # on every row, and not on the sample

    @property
    def key(self) -> str:
        return f"{self.name}:{self.column}"

    def widened(self, value: float, direction: int) -> float:
        """A past extreme, moved down (-1) or up (1) by the slack."""
        factor = self.slack**direction
        if self.kind == "odds":
            return value * factor / (1 - value + value * factor)
        return value * factor if self.kind == "rate" else value + direction * self.slack

    def error(self, usual: float, values: Values) -> float:
        """The standard error in one slice, were its true value the usual one."""
        rows = values["rows" if self.exact else "sampled"] or 1
        if self.kind == "scale":
            return (values[f"{self.key}:spread"] or 0) / math.sqrt(values[f"{self.key}:count"] or 1)
        return math.sqrt(max(usual if self.kind == "rate" else usual * (1 - usual), 1 / rows) / rows)


def sample_of(rows: pl.LazyFrame, columns: Sequence[Column]) -> pl.DataFrame:
    """Take evenly spaced rows, and add the hash of each key. A baseline holds only those."""
    sample = thinned(rows, SAMPLE_ROWS)
    keyed = [column.target for column in columns if sample[column.target].dtype == pl.String]
    hashed = sample.with_columns(pl.Series(_HASHED + name, hash_column(sample[name])) for name in keyed)
    return hashed.with_columns(pl.when(pl.col(name).is_not_null()).then(pl.col(_HASHED + name)) for name in keyed)


def reference_of(sample: pl.DataFrame, columns: Sequence[Column]) -> Reference:
    """A key is usual if it recurs, and in several slices: one day's invoice numbers are not."""
    reference, queries = Reference(), {}
    recurs = pl.col(SLICE).min() < pl.col(SLICE).max() if sample[SLICE].n_unique() > 1 else pl.lit(True)
    for column in columns:
        values = sample[column.target]
        if values.dtype == pl.Float64 and len(finite := values.filter(values.is_finite())):
            reference.ranges[column.target] = (finite.min(), finite.median(), finite.max())  # pyright: ignore
        elif values.dtype == pl.String:
            counts = sample.lazy().group_by(key=pl.col(_HASHED + column.target)).agg(rows=pl.len(), recurs=recurs)
            usual = counts.drop_nulls().filter(pl.col("rows") >= 10, "recurs")
            queries[column.target] = usual.sort("rows", "key", descending=True).head(USUAL_KEYS)
    for target, usual in zip(queries, pl.collect_all(queries.values()), strict=True):
        reference.key_hashes[target] = usual["key"].to_list()
    return reference


def statistics_for(schema: pl.Schema, columns: Sequence[Column], reference: Reference) -> Iterator[Statistic]:
    if LABEL in schema:
        label = pl.col(LABEL).list.len() if schema[LABEL] == pl.List else pl.col(LABEL)
        yield Statistic("label rate", None, label.mean(), 2, "rate" if schema[LABEL] == pl.List else "odds", exact=True)
    if ROW_ID in schema or TIME in schema:  # otherwise equal rows may well be different events
        declared = {column.target for column in columns} | ({LABEL} & set(schema))
        identity = pl.col(ROW_ID) if ROW_ID in schema else pl.struct(sorted(declared)).hash()
        repeated = (identity.count() - identity.drop_nulls().n_unique()) / pl.len()
        yield Statistic("share of repeated rows", None, repeated, 0.1, exact=True)
    for column in columns:
        values, name, dtype = pl.col(column.target), column.name, schema[column.target]
        if column.target != LABEL and dtype in (pl.Float64, pl.String, pl.List):
            missing = values.list.len() == 0 if dtype == pl.List else values.is_null()
            yield Statistic("share missing", name, missing.mean(), 0.25)
        if dtype == pl.Float64 and column.target in reference.ranges:
            least, median, most = reference.ranges[column.target]
            outside = ~values.is_between(2 * least - most, 2 * most - least)
            yield Statistic(
                "typical size", name, values.filter((values != 0) & values.is_finite()).abs().log10(), 0.3, "scale"
            )
            yield Statistic("share below zero", name, (values < 0).mean(), 0.3)
            yield Statistic("share of zeros", name, (values == 0).mean(), 0.35)
            yield Statistic("share above the usual median", name, (values > median).mean(), 0.3)
            yield Statistic("share far outside the usual range", name, outside.mean(), 0.1)
        elif dtype == pl.String and (hashes := reference.key_hashes.get(column.target)):
            hashed = pl.col(_HASHED + column.target)
            usual = pl.Series(hashes, dtype=pl.UInt64).implode()
            commonest = pl.lit(hashes[0], pl.UInt64)
            yield Statistic("share with a usual value", name, hashed.is_in(usual).mean(), 0.35)
            yield Statistic("share with the commonest value", name, (hashed == commonest).mean(), 0.35)


def measure(rows: pl.LazyFrame, sample: pl.DataFrame, statistics: Sequence[Statistic]) -> dict[str, Values]:
    """By slice."""
    exact, sampled = {"rows": pl.len()}, {"sampled": pl.len()}
    for statistic in statistics:
        key, expression = statistic.key, statistic.expression
        if statistic.kind == "scale":
            sampled |= {key: expression.mean(), f"{key}:spread": expression.std(), f"{key}:count": expression.count()}
        else:
            (exact if statistic.exact else sampled)[key] = expression
    found = rows.group_by(SLICE).agg(**exact).join(sample.lazy().group_by(SLICE).agg(**sampled), on=SLICE, how="left")
    return {row.pop(SLICE): row for row in found.sort(SLICE).collect().iter_rows(named=True)}


def pooled(slices: Sequence[Values], statistics: Sequence[Statistic]) -> Values:
    """The statistics of several slices together."""
    whole: Values = {count: sum(values[count] or 0 for values in slices) for count in ("rows", "sampled")}
    for statistic in statistics:
        weight = f"{statistic.key}:count" if statistic.kind == "scale" else "rows"
        parts = [values for values in slices if values[statistic.key] is not None]
        total = sum(values[weight] or 0 for values in parts)
        for key in (statistic.key, *([f"{statistic.key}:spread"] if statistic.kind == "scale" else [])):
            whole[key] = sum((values[key] or 0) * (values[weight] or 0) for values in parts) / total if total else None
        whole[weight] = total if statistic.kind == "scale" else whole[weight]
    return whole
