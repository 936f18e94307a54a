"""Prepares the rows that a network learns last, once it has been set aside for the gate to check."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
import torch

from ...features.encoding.encoder import Encoder
from ...features.encoding.fitting import add_new_keys
from ...features.rows import Examples, write_shard
from ...features.sources.snapshot import read_snapshot, scan_snapshot
from ...infra.ray_tasks import Mapper
from ...trainers.job import ID_SOURCES
from ...trainers.models.shape import Shape
from ...trainers.tables.id_tables import is_new_id
from .history import training_examples
from .split import Parts


@dataclass(frozen=True)
class NewestShard:
    encoder: Encoder  # with ids for the keys that have become common since the training rows
    shape: Shape
    shard: Path


def encode_newest_rows(
    parts: Parts, encoder: Encoder, shape: Shape, labels: Sequence[str], shard: Path, mapper: Mapper
) -> NewestShard:
    """Write the holdout as a shard, with those validation rows whose keys had no id when they were first learnt."""
    all_rows = pl.concat(scan_snapshot(part) for part in (parts.training, parts.validation, parts.holdout))
    limits = shape.architecture
    grown, id_sources = add_new_keys(encoder, all_rows, min_count=limits.min_count, cap=limits.max_vocabulary)
    is_new = is_new_id(torch.from_numpy(id_sources)).numpy()
    for name in shape.ids_with_history:  # their history has those rows already, and a second pass would skew the rest
        table = grown.table_numbers[name]
        is_new[grown.starts[table] : grown.starts[table + 1]] = False

    encode_frame = partial(training_examples, parts.recipe, grown, labels)
    validation = _with_any(is_new, mapper(encode_frame, read_snapshot(parts.validation)))
    write_shard(chain(validation, mapper(encode_frame, read_snapshot(parts.holdout))), shard)
    np.save(shard / ID_SOURCES, id_sources)
    return NewestShard(grown, replace(shape, table_sizes=grown.table_sizes), shard)


def _with_any(is_wanted: np.ndarray, batches: Iterator[Examples]) -> Iterator[Examples]:
    """Keep the rows that have any of the wanted ids."""
    for batch in batches:
        is_kept = is_wanted[batch.rows.categorical].any(axis=1)
        for items in batch.rows.lists:
            is_kept[items.row_of_item()[is_wanted[items.values]]] = True
        yield batch[np.flatnonzero(is_kept)]
