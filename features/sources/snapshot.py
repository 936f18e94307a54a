"""One pass over a source: a typed copy that later steps read, and the statistics that the checks judge."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from ...infra.threads import prefetch
from ..settings import RESERVED_PREFIX
from .columns import Column
from .file_formats.stored_file import LINE
from .reading import SourceFile, TimeFilter, TypedBatch, explain_absent

FILE = RESERVED_PREFIX + "file"  # the index of the file that a row came from


@dataclass
class SnapshotSummary:
    """What was seen while a snapshot was taken. The counts and the examples are by each column's `target` name."""

    name: str
    columns: Sequence[Column]
    rows: int = 0
    left_out: int = 0  # rows, by their time
    filled: Counter[str] = field(default_factory=Counter)  # values that are neither missing nor an empty list
    misfits: Counter[str] = field(default_factory=Counter)  # values that are not of the column's type
    absent: Counter[str] = field(default_factory=Counter)  # files that lack the column
    examples: dict[str, tuple[str, str]] = field(default_factory=dict)  # the first fault's place, and its message

    def is_sound(self, column: Column) -> bool:
        """Say whether every file has the column, all of its values fit, and some of them are filled."""
        has_faults = self.absent[column.target] or self.misfits[column.target]
        return not has_faults and self.filled[column.target] > 0

    def add_absent_column(self, column: Column, file: SourceFile, raw_name: str) -> None:
        """Count a file that cannot give a column, because it lacks the one named `raw_name`."""
        self.absent[column.target] += 1
        if column.target not in self.examples:
            self.examples[column.target] = (str(file.path), explain_absent(file.path, raw_name, file.column_names()))

    def add_batch(self, batch: TypedBatch, file: SourceFile) -> None:
        self.rows += len(batch.frame)
        self.left_out += batch.rows_left_out
        for values in batch.frame:
            self.filled[values.name] += _count_filled(values)
        for misfit in batch.misfits:
            target = misfit.column.target
            self.misfits[target] += misfit.count
            if target not in self.examples:  # finding the line may read the file again
                place = file.place(misfit.row)
                self.examples[target] = (place, misfit.explain(place))


def take_snapshot(
    files: Sequence[SourceFile],
    columns: Sequence[Column],
    folder: Path,
    name: str,
    extra: Sequence[Column] = (),
    keep: TimeFilter | None = None,
) -> SnapshotSummary:
    """Write the typed rows of all files into a new folder, each with its `LINE` and `FILE`.

    A file that lacks one of the `columns` is counted and skipped. The `extra` columns are read where they can be, are
    empty elsewhere, and are not judged.
    """
    folder.mkdir(parents=True)
    summary = SnapshotSummary(name, columns)
    all_columns = (*columns, *extra)
    targets = [column.target for column in all_columns]
    batches_written = 0
    for file_index, file in enumerate(files):
        absent: set[Column] = set()
        for column in all_columns:
            if raw_name := file.lacks(column):
                absent.add(column)
                summary.add_absent_column(column, file, raw_name)
        if absent.intersection(columns):
            continue

        readable = [column for column in all_columns if column not in absent]
        for batch in prefetch(file.typed(readable, keep)):
            frame = batch.frame.with_columns(column.blank(len(batch.frame)) for column in absent)
            frame = frame.select(*targets, LINE, pl.lit(file_index, pl.UInt32).alias(FILE))
            write_batch(frame, folder, batches_written)
            batches_written += 1
            summary.add_batch(batch._replace(frame=frame), file)
    return summary


def write_batch(frame: pl.DataFrame, folder: Path, number: int) -> None:
    """Add a batch to a snapshot. Batches are read back in the order of their numbers."""
    frame.write_parquet(folder / f"{number:09}.parquet", compression="lz4", statistics=False)


def scan_snapshot(folder: Path) -> pl.LazyFrame:
    """Open all of a snapshot's rows lazily, in order."""
    return pl.scan_parquet(sorted(folder.iterdir()), glob=False, hive_partitioning=False)


def read_snapshot(folder: Path) -> Iterator[pl.DataFrame]:
    """Give a snapshot's rows in the batches in which they were written."""
    for file in sorted(folder.iterdir()):
        yield pl.read_parquet(file, glob=False)


def evenly_spaced_rows(rows: pl.LazyFrame, most: int) -> pl.DataFrame:
    """Take evenly spaced rows, up to `most` of them."""
    return rows.gather_every(1 + count_rows(rows) // most).collect()


def count_rows(rows: pl.LazyFrame) -> int:
    return rows.select(pl.len()).collect().item()


def _count_filled(values: pl.Series) -> int:
    if values.dtype == pl.List:
        return int((values.list.len() > 0).sum())
    return values.count()
