"""The statistics that drift is judged on, for each slice of a source."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl
from pydantic import BaseModel

from ..settings import RESERVED_PREFIX
from ..sources.columns import LABEL, ROW_ID, TIME, Column
from ..sources.reading import LINE
from ..sources.snapshot import FILE

SLICE = RESERVED_PREFIX + "slice"
SAMPLE_ROWS = 100_000  # for the shape of each column. Counts use every row.
USUAL_KEYS = 200

Values = dict[str, float | None]  # by statistic, with "rows" and "sampled"


class Reference(BaseModel):
    """What is usual for each column. Every slice is measured against the same one."""

    ranges: dict[str, tuple[float, float, float]] = {}  # least, median, most
    keys: dict[str, list[str]] = {}  # commonest first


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


def reference_of(sample: pl.DataFrame, columns: Sequence[Column]) -> Reference:
    """A key is usual if it recurs, and in several slices: one day's invoice numbers are not."""
    reference, queries = Reference(), {}
    recurs = pl.col(SLICE).min() < pl.col(SLICE).max() if sample[SLICE].n_unique() > 1 else pl.lit(True)
    for column in columns:
        values = sample[column.target]
        if values.dtype == pl.Float64 and len(finite := values.filter(values.is_finite())):
            reference.ranges[column.target] = (finite.min(), finite.median(), finite.max())  # pyright: ignore
        elif values.dtype == pl.String:
            counts = sample.lazy().group_by(key=pl.col(column.target)).agg(rows=pl.len(), recurs=recurs)
            usual = counts.drop_nulls().filter(pl.col("rows") >= 10, "recurs")
            queries[column.target] = usual.sort("rows", "key", descending=True).head(USUAL_KEYS)
    for target, usual in zip(queries, pl.collect_all(queries.values()), strict=True):
        reference.keys[target] = usual["key"].to_list()
    return reference


def statistics_for(schema: pl.Schema, columns: Sequence[Column], reference: Reference) -> Iterator[Statistic]:
    if LABEL in schema:
        label = pl.col(LABEL).list.len() if schema[LABEL] == pl.List else pl.col(LABEL)
        yield Statistic("label rate", None, label.mean(), 2, "rate" if schema[LABEL] == pl.List else "odds", exact=True)
    if ROW_ID in schema or TIME in schema:  # otherwise equal rows may well be different events
        identity = pl.col(ROW_ID) if ROW_ID in schema else pl.struct(pl.exclude(FILE, LINE, SLICE)).hash()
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
        elif dtype == pl.String and (keys := reference.keys.get(column.target)):
            yield Statistic("share with a usual value", name, values.is_in(keys).mean(), 0.35)
            yield Statistic("share with the commonest value", name, (values == keys[0]).mean(), 0.35)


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
