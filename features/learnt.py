"""The rows that a version has learnt from, known by their content.

A split by time or by hash says which rows a version has seen. A split into named files cannot, since a file may be
renamed, copied or given another role, so such a version stores a hash of each row.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from .encoding.hashing import combine
from .recipe import Recipe
from .settings import RESERVED_PREFIX, Fields
from .sources.columns import Column, time_column
from .sources.derivation import Derivation
from .sources.snapshot import FILE
from .splits import row_hashes

ERRORS = 4  # standard errors by which more rows must match than chance explains
SLACK = 0.02  # and as a share of the rows


@dataclass(frozen=True)
class RowContents:
    """A hash of each row's inputs and time. The label is left out, so that a corrected one changes nothing."""

    hashes: np.ndarray  # (rows,) uint64
    files: np.ndarray  # (rows,) the number of each row's file

    @classmethod
    def of(cls, rows: pl.LazyFrame, recipe: Recipe, columns: Sequence[Column]) -> RowContents:
        """`columns` are the `content_columns` of the recipe, under the names that the rows have."""
        table, time = recipe.table, RESERVED_PREFIX + "content_time"
        inputs = columns[:-1] if table.timestamp else columns
        keys = tuple(column.name for column in inputs if column.name not in (*table.numeric, *table.lists))
        fields = Fields(numeric=table.numeric, categorical=keys, lists=table.lists)
        instant = pl.col(columns[-1].target).to_physical().fill_null(0) if table.timestamp else pl.lit(0, pl.Int64)
        named = rows.select(FILE, instant.alias(time), *(pl.col(c.target).alias(c.name) for c in inputs))
        hashes, files = [np.zeros(0, np.uint64)], [np.zeros(0, np.uint32)]
        for frame in named.collect_batches():
            hashes.append(combine(row_hashes(frame, fields), frame[time].to_numpy().astype(np.uint64)))
            files.append(frame[FILE].to_numpy())
        return cls(np.concatenate(hashes), np.concatenate(files))

    def file_sums(self) -> np.ndarray:
        """Give a hash of each file's rows, in which their order does not count."""
        sums = np.zeros(self.files.max(initial=0) + 1, np.uint64)
        np.add.at(sums, self.files, self.hashes)
        return sums


@dataclass(frozen=True)
class LearntRows:
    hashes: np.ndarray  # sorted, with repeats
    file_sums: np.ndarray

    @classmethod
    def of(cls, parts: Sequence[RowContents]) -> LearntRows:
        hashes = np.sort(np.concatenate([part.hashes for part in parts]))
        return cls(hashes, np.concatenate([part.file_sums() for part in parts]))

    def matches(self, rows: RowContents) -> np.ndarray:
        """Mark each row whose content a learnt row has."""
        places = np.searchsorted(self.hashes, rows.hashes).clip(max=len(self.hashes) - 1)
        return self.hashes[places] == rows.hashes

    def holds(self, rows: RowContents) -> np.ndarray:
        """Mark the rows that were learnt from.

        With few inputs, other events have the same content by chance. A new row matches about as often as a learnt
        row has a twin, so matches count only in a file that has clearly more, or that is a learnt file as a whole.
        """
        is_twin = self.hashes[1:] == self.hashes[:-1]
        chance = np.mean(np.append(is_twin, False) | np.append(False, is_twin))
        matching, sums = self.matches(rows), rows.file_sums()
        counts, matches = np.bincount(rows.files, minlength=1), np.bincount(rows.files, matching, minlength=1)
        error = math.sqrt(chance * (1 - chance)) * np.sqrt(counts + counts**2 / len(self.hashes))
        is_overlapping = matches > (chance + SLACK) * counts + ERRORS * error
        return matching & (is_overlapping | np.isin(sums, self.file_sums))[rows.files]


def content_columns(recipe: Recipe, current: Derivation) -> list[Column]:
    """Give a version's inputs and then its timestamp, as they are read from a source whose derivation is `current`."""
    timestamp = recipe.table.timestamp
    times = recipe.derivation.columns_beside(current, [time_column(timestamp)]) if timestamp else []
    return [*recipe.input_columns(current), *times]
