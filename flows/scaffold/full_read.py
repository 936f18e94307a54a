"""Reads every row as a draft says, to find what `validate` would refuse and the sample did not show."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from ...features.sources.columns import Column
from ...features.sources.periods import census_of_rows
from ...features.sources.reading import SourceFile
from ...features.sources.snapshot import FILE


@dataclass(frozen=True)
class FullRead:
    """What reading every row showed, by each column's name."""

    faults: dict[str, str]  # the message for the first value that does not fit
    censuses: dict[str, pl.DataFrame]  # of the columns of times


def read_every_row(files: Sequence[SourceFile], columns: Sequence[Column], times: Sequence[Column] = ()) -> FullRead:
    """Type all rows, and count them by the hour in each column of `times`. No two columns may have one target."""
    faults: dict[str, str] = {}
    census_parts = defaultdict[str, list[pl.DataFrame]](list)
    for file_index, file in enumerate(files):
        for batch in file.typed([*columns, *times]):
            for misfit in batch.misfits:
                if misfit.column.name not in faults:
                    faults[misfit.column.name] = file.explain(misfit)
            rows = batch.frame.lazy().with_columns(pl.lit(file_index).alias(FILE))
            for column in times:
                census_parts[column.name].append(census_of_rows(rows, column.target))
    return FullRead(faults=faults, censuses={name: pl.concat(parts) for name, parts in census_parts.items()})
