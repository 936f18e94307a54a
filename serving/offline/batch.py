"""Scoring files, a block at a time, so that they may be larger than memory."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
import pyarrow.parquet

from ...features.settings import RESERVED_PREFIX
from ...features.sources.columns import Column
from ...features.values.keys import plain_scalars
from ...features.values.types import Typed
from ...infra.errors import UsageError
from ...infra.ray_tasks import Mapper
from ...infra.storage import staged
from ...trainers.metrics.segments import ranked_labels
from .model import Model
from .unseen import UnseenKeys

_FORMULA = r"^([=+@\t\r]|-[^0-9.]|-.*[^0-9.eE+-])"  # what a spreadsheet would run. A negative number is not.


def score_files(
    model: Model,
    path: str,
    top_k: int | None = None,
    keep: Sequence[str] = (),
    mapper: Mapper = map,
    unseen: UnseenKeys | None = None,
) -> Iterator[pl.DataFrame]:
    """Score the files at a path. Each block has the kept columns, and then those that the model's task writes."""
    no_scores = _score_columns(model, np.zeros((0, len(model.labels)), np.float32), top_k)
    clashes = set(keep) & set(no_scores.columns)
    if clashes:
        raise UsageError(f"--keep {min(clashes)}: the output has a column of that name already.")
    # `Typed` leaves a column as it is. The target differs from the name, since a kept column may be an input too.
    kept = [Column(name, f"{RESERVED_PREFIX}keep_{name}", Typed) for name in dict.fromkeys(keep)]

    has_rows = False
    for block, scores in model.predict_files(path, kept, mapper):
        has_rows = True
        if unseen:
            unseen.add(block)
        kept_values = [block[column.target].alias(column.name) for column in kept]
        yield pl.DataFrame([*kept_values, *_score_columns(model, scores, top_k)])
    if not has_rows:  # the output still gets its header
        kept_values = [pl.Series(column.name, [], pl.String) for column in kept]
        yield pl.DataFrame([*kept_values, *no_scores])


def _score_columns(model: Model, scores: np.ndarray, top_k: int | None) -> pl.DataFrame:
    return pl.DataFrame(model.bundle.task.as_columns(scores, model.labels, top_k))


def segment_lists(model: Model, scores: np.ndarray, top_k: int | None, threshold: float | str | None) -> pl.Series:
    """List the names and scores of each row's labels, best first."""
    best, best_scores = ranked_labels(scores, top_k, model.bundle.manifest.lowest(threshold))  # both (rows, k)
    passes = best_scores >= 0  # a score below the threshold has become -1
    items = pl.DataFrame({"name": pl.Series(model.labels).gather(best[passes]), "score": best_scores[passes]})
    offsets = np.concatenate([[0], passes.sum(axis=1).cumsum()])
    return pl.Series("segments", pyarrow.LargeListArray.from_arrays(offsets, items.to_struct().to_arrow()))


def write_blocks(blocks: Iterator[pl.DataFrame], output: Path) -> int:
    """Write Parquet or CSV, by the file's name, and count the rows. An earlier file stays unless all are scored."""
    if output.exists() and not output.is_file():  # a pipe or a device must be written, not replaced
        with output.open("wb") as stream:
            return print_csv(blocks, stream)
    with staged(output.resolve()) as draft:
        if output.suffix == ".parquet":
            return _write_parquet(blocks, draft)
        with pyarrow.output_stream(draft) as stream:  # compressed, if its name says so
            return print_csv(blocks, stream)


def print_csv(blocks: Iterable[pl.DataFrame], stream: BinaryIO) -> int:
    """Write CSV and count its rows. Text that a spreadsheet would run gets a leading apostrophe."""
    rows = 0
    for index, block in enumerate(blocks):
        if index == 0:
            _write_csv_rows(pl.DataFrame([block.columns], orient="row"), stream)
        _write_csv_rows(pl.DataFrame([plain_scalars(column) for column in block]), stream)
        rows += len(block)
    stream.flush()
    return rows


def _write_csv_rows(rows: pl.DataFrame, stream: BinaryIO) -> None:
    harmless = rows.with_columns(pl.col(pl.String).str.replace(_FORMULA, "'$1"))
    stream.write(harmless.write_csv(include_header=False).encode())


def _write_parquet(blocks: Iterator[pl.DataFrame], file: Path) -> int:
    first = next(blocks)
    rows = len(first)
    with pyarrow.parquet.ParquetWriter(file, first.to_arrow().schema) as writer:
        writer.write_table(first.to_arrow())
        for block in blocks:
            writer.write_table(block.cast(first.schema).to_arrow())  # a kept column's type may differ between files
            rows += len(block)
    return rows
