"""The rows that a version has learnt from, known by their content.

A split by time or by hash says which rows a version has seen. A split into named files cannot, since a file may be
renamed, copied or given another role, so such a version stores a hash of each row.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from .encoding.hashing import combine
from .recipe import Recipe
from .settings import RESERVED_PREFIX, Fields
from .sources.columns import Column, columns_read_by, time_column
from .sources.derivation import Derivation
from .sources.snapshot import FILE
from .splits import row_hashes

# A file overlaps the learnt rows if more of its rows match than chance explains, by the sum of these two margins.
MARGIN_STANDARD_ERRORS = 4
MARGIN_SHARE = 0.02  # of the file's rows

_INSTANT = RESERVED_PREFIX + "content_time"


@dataclass(frozen=True)
class RowContents:
    """A hash of each row's inputs and time. The label is left out, so that a corrected one changes nothing."""

    hashes: np.ndarray  # (rows,) uint64
    files: np.ndarray  # (rows,) the number of each row's file

    @classmethod
    def of(cls, rows: pl.LazyFrame, recipe: Recipe, columns: Sequence[Column]) -> RowContents:
        """Hash typed rows. `columns` are the `content_columns` of the recipe, with the targets that the rows have."""
        table = recipe.table
        if table.timestamp:
            *inputs, time = columns
            instant = pl.col(time.target).to_physical().fill_null(0)
        else:
            inputs = columns
            instant = pl.lit(0, pl.Int64)
        kinds = table.kinds
        fields = Fields.of_kinds({column.name: kinds.get(column.name, "categorical") for column in inputs})
        named_inputs = [pl.col(column.target).alias(column.name) for column in inputs]

        hashes = [np.zeros(0, np.uint64)]
        files = [np.zeros(0, np.uint32)]
        for frame in rows.select(FILE, instant.alias(_INSTANT), *named_inputs).collect_batches():
            instants = frame[_INSTANT].to_numpy().astype(np.uint64)
            hashes.append(combine(row_hashes(frame, fields), instants))
            files.append(frame[FILE].to_numpy())
        return cls(hashes=np.concatenate(hashes), files=np.concatenate(files))

    def file_sums(self) -> np.ndarray:
        """Give a hash of each file's rows, in which their order does not count."""
        sums = np.zeros(self.files.max(initial=0) + 1, np.uint64)
        np.add.at(sums, self.files, self.hashes)
        return sums


@dataclass(frozen=True)
class LearntRows:
    """What a bundle stores of the rows that it was trained and validated on."""

    hashes: np.ndarray  # (rows,) uint64, sorted, with repeats
    file_sums: np.ndarray  # (files,) uint64

    @classmethod
    def of(cls, parts: Sequence[RowContents]) -> LearntRows:
        """Gather the rows of each part that was learnt from."""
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
        is_match = self.matches(rows)
        rows_per_file = np.bincount(rows.files, minlength=1)
        matches_per_file = np.bincount(rows.files, weights=is_match, minlength=1)

        chance = self._share_with_a_twin()
        # The chance is itself estimated from the learnt rows, which adds the second term.
        variance = chance * (1 - chance) * (rows_per_file + rows_per_file**2 / len(self.hashes))
        most_by_chance = (chance + MARGIN_SHARE) * rows_per_file + MARGIN_STANDARD_ERRORS * np.sqrt(variance)
        is_overlapping_file = matches_per_file > most_by_chance
        is_learnt_file = np.isin(rows.file_sums(), self.file_sums)
        return is_match & (is_overlapping_file | is_learnt_file)[rows.files]

    def _share_with_a_twin(self) -> float:
        equals_next = self.hashes[1:] == self.hashes[:-1]
        return float(np.mean(np.append(equals_next, False) | np.append(False, equals_next)))


def content_columns(recipe: Recipe, current: Derivation) -> list[Column]:
    """Give a version's inputs and then its timestamp, as they are read from a source whose derivation is `current`."""
    timestamp = recipe.table.timestamp
    times = columns_read_by(recipe.derivation, [time_column(timestamp)], current=current) if timestamp else []
    return [*recipe.input_columns(current), *times]
