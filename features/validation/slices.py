"""Cuts a source's rows into slices, the units in which drift is judged: days or, without a timestamp, files."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, Self

import polars as pl

from ..settings import RESERVED_PREFIX
from ..sources.columns import TIME, Column
from ..sources.snapshot import FILE

SLICE = RESERVED_PREFIX + "slice"
SliceKey = date | int  # a value of the `SLICE` column: a day, or a file's number


@dataclass(frozen=True)
class Slices:
    """A source's slices, in order. Each goes by a name that lasts between runs: its ISO date, or its file's path."""

    rows: pl.LazyFrame  # with the `SLICE` column
    are_days: bool
    names: dict[SliceKey, str]
    sizes: dict[str, int]  # in rows
    hours: dict[str, float]  # from each day's first row to its last
    contents: dict[str, dict[str, int]]  # a checksum of each column. It is empty if there is only one slice.

    @classmethod
    def of(cls, rows: pl.LazyFrame, columns: Sequence[Column], file_names: Sequence[str]) -> Self:
        are_days = TIME in rows.collect_schema()
        if are_days:
            key = pl.col(TIME).dt.date()
            span = (pl.col(TIME).max() - pl.col(TIME).min()).dt.total_seconds() / 3600
        else:
            key = pl.col(FILE)
            span = pl.lit(0)
        rows = rows.with_columns(key.alias(SLICE))
        extents = rows.group_by(SLICE).agg(rows=pl.len(), hours=span).sort(SLICE).collect()
        names = {key: str(key) if are_days else file_names[int(key)] for key in extents[SLICE]}
        checksums = _checksums(rows, columns) if len(names) > 1 else {}
        return cls(
            rows=rows,
            are_days=are_days,
            names=names,
            sizes=dict(zip(names.values(), extents["rows"], strict=True)),
            hours=dict(zip(names.values(), extents["hours"], strict=True)),
            contents={names[key]: by_column for key, by_column in checksums.items()},
        )

    def only(self, sample: pl.DataFrame, names: Collection[str]) -> pl.DataFrame:
        """Keep the rows of a sample that are in the named slices."""
        keys = [key for key, name in self.names.items() if name in names]
        return sample.filter(pl.col(SLICE).is_in(keys))

    def is_complete(self, name: str) -> bool:
        """Say whether a slice has all its rows. The last day has only if it is over, and came in files of its own."""
        if not self.are_days or name != list(self.sizes)[-1]:
            return True
        if name >= str(datetime.now(UTC).date()):
            return False
        day = pl.col(SLICE)
        files = self.rows.group_by(FILE).agg(first=day.min().cast(pl.String), last=day.max().cast(pl.String))
        return (files.filter(pl.col("last") == name).collect()["first"] == name).all()


def calendar_columns(sample: pl.DataFrame, columns: Sequence[Column]) -> set[str]:
    """Name the columns that hardly vary inside a slice, such as the month. A new value in one of them is no fault."""
    counts = (pl.col(column.target).n_unique() for column in columns if not column.nested)
    distinct = sample.group_by(SLICE).agg(counts).drop(SLICE)
    constant = {target for target in distinct.columns if (distinct[target] == 1).sum() > 0.8 * len(distinct)}
    return {column.name for column in columns if column.target in constant}


def _checksums(rows: pl.LazyFrame, columns: Sequence[Column]) -> dict[Any, dict[str, int]]:
    """Sum the hashes of each column in each slice.

    Polars' hash may differ in another release. Every slice then counts as new, once.
    """
    sums = ((pl.col(column.target).hash() % (1 << 24)).sum() for column in columns)
    return {row.pop(SLICE): row for row in rows.group_by(SLICE).agg(sums).collect().iter_rows(named=True)}
