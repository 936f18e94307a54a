"""Fits the encoder, on training rows alone."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from ..rows import Field, table_names
from ..settings import Fields
from ..sources.columns import LABEL
from .aliases import aliases_of
from .encoder import LARGEST, Encoder, fill_slots
from .hashing import MISSING, hash_column, hash_keys
from .scales import Knots, Scale, constant

SAMPLE_ROWS = 200_000  # for numeric scales
TAIL_SHARE = 0.1  # of a capped vocabulary, for the keys that did not make it


class _Vocabulary(NamedTuple):
    hashes: np.ndarray  # for each id of one table, in order
    tail: int  # how many ids the rare and unseen keys share
    aliases: dict[str, str]  # the key that each other spelling means


def named_fields(fields: Fields, shared_tables: Mapping[str, str] | None = None) -> tuple[Field, ...]:
    """List the network's fields. A keyed one has a table of its own name, unless `shared_tables` names another."""
    shared_tables = shared_tables or {}
    return (
        *(Field(name, "numeric", table=None) for name in fields.numeric),
        *(Field(name, "categorical", table=shared_tables.get(name, name)) for name in fields.categorical),
        *(Field(name, "list", table=shared_tables.get(name, name)) for name in fields.lists),
    )


def fit_encoder(
    rows: pl.LazyFrame,
    count: int,
    fields: Fields,
    scale: Scale,
    buckets: Sequence[int],
    min_count: int,
    cap: int,
    shared_tables: Mapping[str, str] | None = None,
) -> Encoder:
    """Fit a scale for each numeric field and a vocabulary for each table.

    `count` is the number of rows, and `buckets` has an entry per numeric field. A key gets an id of its own if it
    occurs `min_count` times in the fields of its table, and a table has at most `cap` ids and one for missing.
    """
    named = named_fields(fields, shared_tables)
    knots = _fit_scales(rows, count, fields.numeric, scale, buckets)
    vocabularies = [_fit_vocabulary(_count_keys(rows, named, table), min_count, cap) for table in table_names(named)]
    encoder = Encoder(
        fields=named,
        knot_x=np.concatenate([[], *(x for x, _ in knots)]),
        knot_y=np.concatenate([[], *(y for _, y in knots)]),
        knot_starts=np.cumsum([0, *(len(x) for x, _ in knots)]),
        tails=np.array([vocabulary.tail for vocabulary in vocabularies], np.int64),
        **_index_arrays([vocabulary.hashes for vocabulary in vocabularies]),
    )
    return _with_aliases(encoder, [vocabulary.aliases for vocabulary in vocabularies])


def add_new_keys(old: Encoder, rows: pl.LazyFrame, *, min_count: int, cap: int) -> tuple[Encoder, np.ndarray]:
    """Give ids to the common keys that an encoder lacks, after each table's old ids.

    Returns the grown encoder and, for each of its ids, the id that the old encoder gave to the same key.
    """
    table_hashes = []
    sources = [np.zeros(0, np.int64)]
    for number, table in enumerate(table_names(old.fields)):
        old_ids = np.arange(old.starts[number], old.starts[number + 1])
        common = _common_keys(_count_keys(rows, old.fields, table), min_count)
        room = max(0, cap + 1 - len(old_ids))
        new_keys = common[old.is_unseen(old.ids_in(number, common), number)][:room]
        table_hashes.append(np.concatenate([old.hashes[old_ids], new_keys]))
        sources += [old_ids, old.ids_in(number, new_keys)]
    grown = replace(old, **_index_arrays(table_hashes))

    # An alias moves as far as the start of its table has.
    alias_tables = np.searchsorted(old.starts, old.alias_ids, "right") - 1
    alias_ids = old.alias_ids + (grown.starts - old.starts)[alias_tables]
    return replace(grown, alias_ids=alias_ids), np.concatenate(sources)


def drop_absent_keys(old: Encoder, rows: pl.LazyFrame, inputs: Collection[str]) -> tuple[Encoder, np.ndarray]:
    """Take away the ids of keys that none of the rows has, in the tables whose fields are all among `inputs`.

    Returns the smaller encoder and, for each of its ids, the id that it had in the old one.
    """
    is_kept = old.hashes == MISSING  # the ids that keys share
    for number, table in enumerate(table_names(old.fields)):
        if all(field.name in inputs for field in old.fields if field.table == table):
            is_kept[old.ids_in(number, hash_column(_count_keys(rows, old.fields, table)["key"]))] = True
        else:
            is_kept[old.starts[number] : old.starts[number + 1]] = True
    table_hashes = [old.hashes[start:end][is_kept[start:end]] for start, end in pairwise(old.starts)]
    new_ids = is_kept.cumsum() - 1
    has_meaning = is_kept[old.alias_ids]
    aliases = {"aliases": old.aliases[has_meaning], "alias_ids": new_ids[old.alias_ids[has_meaning]]}
    return replace(old, **_index_arrays(table_hashes), **aliases), np.flatnonzero(is_kept)


def _fit_scales(
    rows: pl.LazyFrame, count: int, names: Sequence[str], scale: Scale, buckets: Sequence[int]
) -> list[Knots]:
    if not names:
        return []
    stride = -(-count // SAMPLE_ROWS)  # rounded up
    sample = rows.select(*names, LABEL).gather_every(stride).collect()
    label = sample[LABEL]
    positives = (label.list.len() if label.dtype == pl.List else label).to_numpy()
    knots = []
    for name, field_buckets in zip(names, buckets, strict=True):
        values = sample[name].to_numpy()
        is_finite = np.isfinite(values)
        if is_finite.any():
            knots.append(scale(values[is_finite].clip(-LARGEST, LARGEST), positives[is_finite], field_buckets))
        else:
            knots.append(constant())
    return knots


def _count_keys(rows: pl.LazyFrame, fields: Sequence[Field], table: str) -> pl.DataFrame:
    """Count the keys in all fields of one table, as the columns `key` and `len`."""
    parts = []
    for field in fields:
        if field.table == table:
            column = pl.col(field.name)
            parts.append(rows.select(key=column.explode().struct["key"] if field.kind == "list" else column))
    return pl.concat(parts).drop_nulls().group_by("key").len().collect()


def _fit_vocabulary(counts: pl.DataFrame, min_count: int, cap: int) -> _Vocabulary:
    aliases = aliases_of(counts)
    if aliases:  # each counts as the key that it means
        counts = counts.group_by(pl.col("key").replace(aliases)).agg(pl.col("len").sum())
    common = _common_keys(counts, min_count)
    tail = 1 if len(common) < cap else max(1, int(cap * TAIL_SHARE))
    keyless = np.full(1 + tail, MISSING, np.uint64)  # the id for missing, and the tail
    return _Vocabulary(np.concatenate([keyless, common[: cap - tail]]), tail, aliases)


def _common_keys(counts: pl.DataFrame, min_count: int) -> np.ndarray:
    """Give the hashes of the keys that occur often enough, commonest first. Ties go by hash."""
    common = counts.filter(pl.col("len") >= min_count)
    hashes = hash_column(common["key"])
    occurrences = common["len"].to_numpy().astype(np.int64)
    return hashes[np.lexsort((hashes, -occurrences))]


def _index_arrays(table_hashes: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Build the encoder's `starts`, `hashes` and `slots` from each table's hashes, in the order of their ids."""
    hashes = np.concatenate([np.zeros(0, np.uint64), *table_hashes])
    starts = np.cumsum([0, *map(len, table_hashes)])
    slots = np.full(2 << len(hashes).bit_length(), -1, np.int32)
    fill_slots(slots, hashes, starts)
    return {"starts": starts, "hashes": hashes, "slots": slots}


def _with_aliases(encoder: Encoder, table_aliases: Sequence[dict[str, str]]) -> Encoder:
    """Give each alias the id of the key that it means."""
    hash_parts = [encoder.aliases]
    id_parts = [encoder.alias_ids]
    for table, aliases in enumerate(table_aliases):
        meant_ids = encoder.ids_in(table, hash_keys(list(aliases.values())))
        has_own_id = ~encoder.is_unseen(meant_ids, table)
        hash_parts.append(hash_keys(list(aliases))[has_own_id] + np.uint64(table))
        id_parts.append(meant_ids[has_own_id])
    hashes = np.concatenate(hash_parts)
    order = hashes.argsort()
    return replace(encoder, aliases=hashes[order], alias_ids=np.concatenate(id_parts)[order])
