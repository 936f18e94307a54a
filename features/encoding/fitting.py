"""Fits the encoder, on training rows alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from ..settings import Fields
from ..sources.columns import LABEL
from .aliases import aliases_of
from .encoder import LARGEST, Encoder, fill_slots
from .hashing import hash_column, hash_keys
from .scales import Knots, Scale

SAMPLE_ROWS = 200_000  # for numeric scales
TAIL_SHARE = 0.1  # of a capped vocabulary, for the keys that did not make it


def fit_encoder(
    rows: pl.LazyFrame, count: int, fields: Fields, scale: Scale, buckets: Sequence[int], min_count: int, cap: int
) -> Encoder:
    """`count` is the number of rows, and `buckets` has an entry per numeric field."""
    knots = _fit_scales(rows, count, fields.numeric, scale, buckets)
    vocabularies, aliases = [], []
    for keys in _keys(rows, fields):
        counted = _counted(keys)
        aliases.append(aliases_of(counted))
        vocabularies.append(_fit_vocabulary(_merged(counted, aliases[-1]), min_count, cap))
    encoder = Encoder(
        knot_x=np.concatenate([[], *(x for x, _ in knots)]),
        knot_y=np.concatenate([[], *(y for _, y in knots)]),
        knot_starts=np.cumsum([0, *(len(x) for x, _ in knots)]),
        tails=np.array([tail for _, tail in vocabularies], np.int64),
        **_indexed([np.concatenate([np.zeros(1 + tail, np.uint64), known]) for known, tail in vocabularies]),
    )
    return _with_aliases(encoder, aliases)


def grow_encoder(
    old: Encoder, rows: pl.LazyFrame, fields: Fields, min_count: int, cap: int
) -> tuple[Encoder, np.ndarray]:
    """New keys follow each field's old ones. Also gives, for each id, the one that its key had in the old encoder."""
    blocks, sources = [], [np.zeros(0, np.int64)]
    for field, keys in enumerate(_keys(rows, fields)):
        ids, found = np.arange(*old.starts[field : field + 2]), _common_keys(_counted(keys), min_count)
        new = found[old.is_unseen(old.ids(found[:, None], field)[:, 0], field)][: max(0, cap + 1 - len(ids))]
        blocks.append(np.concatenate([old.hashes[ids], new]))
        sources += [ids, old.ids(new[:, None], field)[:, 0]]
    grown = replace(old, **_indexed(blocks))
    alias_fields = np.searchsorted(old.starts, old.alias_ids, "right") - 1
    alias_ids = old.alias_ids + (grown.starts - old.starts)[alias_fields]
    return replace(grown, alias_ids=alias_ids), np.concatenate(sources)


def _keys(rows: pl.LazyFrame, fields: Fields) -> list[pl.LazyFrame]:
    keys = [*map(pl.col, fields.categorical), *(pl.col(name).explode().struct["key"] for name in fields.lists)]
    return [rows.select(key=key) for key in keys]


def _counted(keys: pl.LazyFrame) -> pl.DataFrame:
    return keys.drop_nulls().group_by("key").len().collect()


def _merged(counted: pl.DataFrame, aliases: dict[str, str]) -> pl.DataFrame:
    """Count each alias as the key that it means."""
    if not aliases:
        return counted
    return counted.group_by(pl.col("key").replace(aliases)).agg(pl.col("len").sum())


def _with_aliases(encoder: Encoder, by_field: Sequence[dict[str, str]]) -> Encoder:
    """Give each alias the id of the key that it means."""
    hashes, ids = [encoder.aliases], [encoder.alias_ids]
    for field, aliases in enumerate(by_field):
        meant = encoder.ids(hash_keys(list(aliases.values()))[:, None], field)[:, 0]
        has_own_id = ~encoder.is_unseen(meant, field)
        hashes.append(hash_keys(list(aliases))[has_own_id] + np.uint64(field))
        ids.append(meant[has_own_id])
    order = np.concatenate(hashes).argsort()
    return replace(encoder, aliases=np.concatenate(hashes)[order], alias_ids=np.concatenate(ids)[order])


def _indexed(blocks: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """From each field's hashes, in the order of their ids."""
    hashes, starts = np.concatenate([np.zeros(0, np.uint64), *blocks]), np.cumsum([0, *map(len, blocks)])
    slots = np.full(2 << len(hashes).bit_length(), -1, np.int32)
    fill_slots(slots, hashes, starts)
    return {"starts": starts, "hashes": hashes, "slots": slots}


def _fit_scales(
    rows: pl.LazyFrame, count: int, names: Sequence[str], scale: Scale, buckets: Sequence[int]
) -> list[Knots]:
    if not names:
        return []
    sample = rows.select(*names, LABEL).gather_every(-(-count // SAMPLE_ROWS)).collect()
    label = sample[LABEL]
    clicks = (label.list.len() if label.dtype == pl.List else label).to_numpy()
    knots = []
    for name, size in zip(names, buckets, strict=True):
        values = sample[name].to_numpy()
        finite = np.isfinite(values)
        usable = finite.any()
        knots.append(
            scale(values[finite].clip(-LARGEST, LARGEST), clicks[finite], size) if usable else (np.zeros(1),) * 2
        )
    return knots


def _fit_vocabulary(counted: pl.DataFrame, min_count: int, cap: int) -> tuple[np.ndarray, int]:
    """The hashes of the keys that get an id of their own, commonest first, and the size of the tail."""
    hashes = _common_keys(counted, min_count)
    tail = 1 if len(hashes) < cap else max(1, int(cap * TAIL_SHARE))
    return hashes[: cap - tail], tail


def _common_keys(counted: pl.DataFrame, min_count: int) -> np.ndarray:
    counted = counted.filter(pl.col("len") >= min_count)
    hashes = hash_column(counted["key"])
    return hashes[np.lexsort((hashes, -counted["len"].to_numpy().astype(np.int64)))]
