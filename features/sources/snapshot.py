"""One pass over a source: a typed copy that later steps read, and the statistics that the checks judge."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from ...infra.threads import prefetch
from ..settings import RESERVED_PREFIX
from .columns import Column
from .reading import SourceFile, TimeFilter, explain_absent
from .stored_file import LINE

FILE = RESERVED_PREFIX + "file"  # the index of the file that a row came from


@dataclass
class SnapshotSummary:
    """Counts and examples are by typed column. An example is the first offending row or file, and a message."""

    name: str
    columns: Sequence[Column]
    rows: int = 0
    left_out: int = 0  # by time
    filled: Counter[str] = field(default_factory=Counter)
    misfits: Counter[str] = field(default_factory=Counter)
    absent: Counter[str] = field(default_factory=Counter)
    examples: dict[str, tuple[str, str]] = field(default_factory=dict)

    def is_sound(self, column: Column) -> bool:
        return not (self.absent[column.target] or self.misfits[column.target]) and self.filled[column.target] > 0


def take_snapshot(
    files: Sequence[SourceFile],
    columns: Sequence[Column],
    folder: Path,
    name: str,
    extra: Sequence[Column] = (),
    keep: TimeFilter | None = None,
) -> SnapshotSummary:
    """`extra` columns are read where they can be, and are not judged."""
    folder.mkdir(parents=True)
    profile, every, written = SnapshotSummary(name, columns), (*columns, *extra), 0
    for index, file in enumerate(files):
        present = file.column_names()
        absent = {column: lacking for column in every if (lacking := file.lacks(column))}
        for column, lacking in absent.items():
            profile.absent[column.target] += 1
            profile.examples.setdefault(column.target, (str(file.path), explain_absent(file.path, lacking, present)))
        if set(absent) & set(columns):
            continue
        for frame, misfits, left_out in prefetch(
            file.typed([column for column in every if column not in absent], keep)
        ):
            frame = frame.with_columns(column.blank(len(frame)) for column in absent)
            frame = frame.select(*(c.target for c in every), LINE, pl.lit(index, pl.UInt32).alias(FILE))
            write_batch(frame, folder, written)
            written += 1
            profile.rows, profile.left_out = profile.rows + len(frame), profile.left_out + left_out
            for values in frame:
                profile.filled[values.name] += (
                    int((values.list.len() > 0).sum()) if values.dtype == pl.List else values.count()
                )
            for misfit in misfits:
                profile.misfits[misfit.column.target] += misfit.count
                if misfit.column.target not in profile.examples:
                    profile.examples[misfit.column.target] = (place := file.place(misfit.row)), misfit.explain(place)
    return profile


def write_batch(frame: pl.DataFrame, folder: Path, number: int) -> None:
    frame.write_parquet(folder / f"{number:09}.parquet", compression="lz4", statistics=False)


def scan_snapshot(folder: Path) -> pl.LazyFrame:
    return pl.scan_parquet(sorted(folder.iterdir()), glob=False, hive_partitioning=False)


def read_snapshot(folder: Path) -> Iterator[pl.DataFrame]:
    for file in sorted(folder.iterdir()):
        yield pl.read_parquet(file, glob=False)


def thinned(rows: pl.LazyFrame, most: int) -> pl.DataFrame:
    """Evenly spaced rows."""
    return rows.gather_every(1 + count_rows(rows) // most).collect()


def count_rows(rows: pl.LazyFrame) -> int:
    return rows.select(pl.len()).collect().item()
