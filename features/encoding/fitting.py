"""Fits the encoder, on training rows alone."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ..settings import Fields
from ..sources.columns import LABEL
from .encoder import LARGEST, Encoder, fill_slots
from .hashing import hash_column
from .scales import Knots, Scale

SAMPLE_ROWS = 200_000  # for numeric scales
TAIL_SHARE = 0.1  # of a capped vocabulary, for the keys that did not make it


def fit_encoder(
    rows: pl.LazyFrame, count: int, fields: Fields, scale: Scale, buckets: Sequence[int], min_count: int, cap: int
) -> Encoder:
    """`count` is the number of rows, and `buckets` has an entry per numeric field."""
    knots = _fit_scales(rows, count, fields.numeric, scale, buckets)
    keys = [pl.col(name) for name in fields.categorical]
    keys += [pl.col(name).explode().struct["key"] for name in fields.lists]
    vocabularies = [_fit_vocabulary(rows.select(key=key), min_count, cap) for key in keys]

    blocks = [np.concatenate([np.zeros(1 + tail, np.uint64), known]) for known, tail in vocabularies]
    hashes = np.concatenate([np.zeros(0, np.uint64), *blocks])
    starts = np.cumsum([0, *map(len, blocks)])
    slots = np.full(2 << len(hashes).bit_length(), -1, np.int32)
    fill_slots(slots, hashes, starts)
    return Encoder(
        knot_x=np.concatenate([[], *(x for x, _ in knots)]),
        knot_y=np.concatenate([[], *(y for _, y in knots)]),
        knot_starts=np.cumsum([0, *(len(x) for x, _ in knots)]),
        starts=starts,
        tails=np.array([tail for _, tail in vocabularies], np.int64),
        hashes=hashes,
        slots=slots,
    )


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


def _fit_vocabulary(keys: pl.LazyFrame, min_count: int, cap: int) -> tuple[np.ndarray, int]:
    """The hashes of the keys that get an id of their own, commonest first, and the size of the tail."""
    counted = keys.drop_nulls().group_by("key").len().filter(pl.col("len") >= min_count).collect()
    hashes = hash_column(counted["key"])
    hashes = hashes[np.lexsort((hashes, -counted["len"].to_numpy().astype(np.int64)))]
    tail = 1 if len(hashes) < cap else max(1, int(cap * TAIL_SHARE))
    return hashes[: cap - tail], tail
