"""Scoring files, a block at a time, so that they may be larger than memory."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
import pyarrow.parquet

from ...features.keys import plain_scalars
from ...features.settings import RESERVED_PREFIX
from ...features.sources.columns import Column
from ...infra.errors import UsageError
from ...infra.ray_tasks import Mapper
from ...infra.storage import staged
from ...trainers.metrics.segments import ranked_labels
from .model import Model
from .unseen import UnseenKeys

_FORMULA = r"^([=+@\t\r]|-[^0-9.]|-.*[^0-9.eE+-])"  # what a spreadsheet would run. A negative number is not.


def score_tables(
    model: Model,
    path: str,
    top_k: int | None = None,
    keep: Sequence[str] = (),
    mapper: Mapper = map,
    unseen: UnseenKeys | None = None,
) -> Iterator[pl.DataFrame]:
    """The kept columns, then `score`, or a column per segment, or `segment_1`, `score_1`, and so on."""
    if top_k and model.bundle.manifest.recipe.table.task == "click":
        raise UsageError("--top-k applies to segment models only.")
    kept = [Column(name, f"{RESERVED_PREFIX}keep_{name}", lambda raw: (raw, None)) for name in dict.fromkeys(keep)]
    nothing = _table(model, np.zeros((0, len(model.labels)), np.float32), top_k)
    if clash := set(keep) & set(nothing.columns):
        raise UsageError(f"--keep {min(clash)}: the output has a column of that name already.")
    empty = True
    for frame, scores in model.predict_files(path, kept, mapper):
        if unseen:
            unseen.add(frame)
        yield pl.DataFrame(
            [*(frame[column.target].alias(column.name) for column in kept), *_table(model, scores, top_k)]
        )
        empty = False
    if empty:
        yield pl.DataFrame([*(pl.Series(column.name, [], pl.String) for column in kept), *nothing])


def print_csv(tables: Iterable[pl.DataFrame], stream: BinaryIO) -> int:
    """Gives the rows written. Text that a spreadsheet would run gets a leading apostrophe."""
    rows = 0
    for index, table in enumerate(tables):
        if not index:
            names = pl.Series(table.columns).str.replace(_FORMULA, "'$1")
            stream.write(pl.DataFrame([names.to_list()], orient="row").write_csv(include_header=False).encode())
        plain = pl.DataFrame([plain_scalars(column) for column in table])
        text = plain.with_columns(pl.col(pl.String).str.replace(_FORMULA, "'$1"))
        stream.write(text.write_csv(include_header=False).encode())
        rows += len(table)
    stream.flush()
    return rows


def write_tables(tables: Iterator[pl.DataFrame], output: Path) -> int:
    """Gives the rows written. An earlier file stays as it was unless every row is scored."""
    if output.exists() and not output.is_file():  # a pipe or a device must be written, not replaced
        with output.open("wb") as stream:
            return print_csv(tables, stream)
    with staged(output.resolve()) as draft:
        if output.suffix != ".parquet":
            with pyarrow.output_stream(draft) as stream:  # compressed, if its name says so
                return print_csv(tables, stream)
        first = next(tables)
        rows = len(first)
        with pyarrow.parquet.ParquetWriter(draft, first.to_arrow().schema) as writer:
            writer.write_table(first.to_arrow())
            for table in tables:
                writer.write_table(table.cast(first.schema).to_arrow())
                rows += len(table)
        return rows


def segment_lists(model: Model, scores: np.ndarray, top_k: int | None, threshold: float | str | None) -> pl.Series:
    """For each row, a list of names and scores, best first."""
    best, values = ranked_labels(scores, top_k, model.bundle.manifest.lowest(threshold))
    kept = values >= 0
    items = pl.DataFrame({"name": pl.Series(model.labels).gather(best[kept]), "score": values[kept]}).to_struct()
    offsets = np.concatenate([[0], kept.sum(1).cumsum()])
    return pl.Series("segments", pyarrow.LargeListArray.from_arrays(offsets, items.to_arrow()))


def _table(model: Model, scores: np.ndarray, top_k: int | None) -> pl.DataFrame:
    if not top_k:
        return pl.DataFrame(scores, list(model.labels), orient="row")
    (best, scores), names = ranked_labels(scores, top_k), pl.Series(model.labels)
    columns = {}
    for rank, (indices, values) in enumerate(zip(best.T, scores.T, strict=True), 1):
        columns |= {f"segment_{rank}": names.gather(indices), f"score_{rank}": values}
    return pl.DataFrame(columns)
