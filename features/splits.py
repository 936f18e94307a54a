"""Splits a model's rows into three parts: training, validation (for early stopping), and the gate's holdout.

Rows with a timestamp are split by time. Others are split by a draw: a number that a hash of the row's key decides, so
that a row stays in its part from one run to the next.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

import numpy as np
import polars as pl

from ..infra.settings import Section
from ..infra.threads import thread_map
from .encoding.frames import rows_of
from .encoding.hashing import HASH_NAME, combine
from .settings import Fields, Table, View, entity_columns
from .sources.columns import TIME, Column, columns_read_by, field_columns
from .sources.derivation import Derivation
from .sources.snapshot import FILE

TRAINING, VALIDATION, HOLDOUT = range(3)
MAX_HELD_ROWS = 2_000_000  # in each of validation and holdout

Share = float | timedelta  # the size of a part: a share of the rows, or a span of time


class SplitRule(Section):
    """How a version's rows were split. Its bundle keeps this, so that a later run knows which it has never seen."""

    by: Literal["time", "hash", "files"]
    fitted_until: datetime | None = None  # by time: the network that the gate checks has seen no later row
    learnt_until: datetime | None = None  # by time, if the holdout was learnt afterwards: its newest row
    key: Fields = Fields()  # by hash: the source's columns that decide a row's draw
    keeps_together: bool = False  # whether rows with the same key share a draw
    holdout_below: float = 0  # rows with a draw below this are unseen
    hash: str = HASH_NAME
    key_derivation: Derivation | None = None  # how the key is made, if not as the version makes its inputs
    stores_rows: bool = False  # whether the bundle has a hash of each row that it has learnt from

    @property
    def newest_learnt(self) -> datetime | None:
        """The time of the newest row that the version serves with, if it was split by time."""
        return self.learnt_until or self.fitted_until

    def key_columns(self, of_version: Derivation, current: Derivation) -> list[Column]:
        """Give the key's columns, as they are read from a source whose own derivation is `current`."""
        return columns_read_by(self.key_derivation or of_version, field_columns(self.key), current=current)


def hash_rule(table: Table, views: dict[str, View], earlier: SplitRule | None = None) -> SplitRule:
    """Choose the key of a split by hash: the group, else the row id, else the `earlier` rule's, else the inputs."""
    if identity := table.group or table.row_id:
        return SplitRule(by="hash", key=Fields(categorical=(identity,)), keeps_together=True)
    if earlier and earlier.by == "hash" and table.label_column not in earlier.key.names:
        return earlier.model_copy(update={"holdout_below": 0, "stores_rows": False})
    lookup_keys = {name: "categorical" for name in entity_columns(views) if name not in table.names}
    return SplitRule(by="hash", key=Fields.of_kinds(table.kinds | lookup_keys))


def shares(table: Table, count: int) -> tuple[Share, Share]:
    """Give the sizes of validation and holdout, for a source with `count` rows."""
    return _limited(table.split.validation, count), _limited(table.split.holdout, count)


def _limited(size: Share | str, count: int) -> Share:
    if isinstance(size, str):  # a part that has files of its own takes no rows from the source
        return 0.0
    if isinstance(size, timedelta):
        return size
    return min(size, MAX_HELD_ROWS / count)


# By time


def has_three_times(rows: pl.LazyFrame) -> bool:
    """Say whether the rows have enough distinct times for each part to get one."""
    time = pl.col(TIME)
    return rows.select(((time > time.min()) & (time < time.max())).any()).collect().item()


def split_by_time(rows: pl.LazyFrame, validation: Share, holdout: Share) -> tuple[np.ndarray, SplitRule]:
    """Give each row's part: the newest are the holdout, and those before them are for validation.

    Rows that share a time stay together, and each part gets at least one time.
    """
    times = rows.select(pl.col(TIME).to_physical()).collect().to_series().to_numpy()  # in microseconds
    parts = np.full(len(times), TRAINING, np.int8)
    if holdout:
        start = _start_of_part(times, holdout, all_rows=len(times), times_to_spare=2 if validation else 1)
        parts[times >= start] = HOLDOUT
    if validation:
        is_left = parts == TRAINING
        start = _start_of_part(times[is_left], validation, all_rows=len(times), times_to_spare=1)
        parts[is_left & (times >= start)] = VALIDATION
    newest_fitted = int(times[parts != HOLDOUT].max())
    fitted_until = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=newest_fitted)
    return parts, SplitRule(by="time", fitted_until=fitted_until)


def _start_of_part(times: np.ndarray, size: Share, *, all_rows: int, times_to_spare: int) -> int:
    """Find where a part starts that takes the newest of these times, and spares the oldest for the parts before it."""
    if isinstance(size, timedelta):
        start = times.max() - size // timedelta(microseconds=1) + 1
    else:
        wanted_rows = max(1, round(size * all_rows))
        position = max(0, len(times) - wanted_rows)
        start = np.partition(times, position)[position]
    available = times
    for _ in range(times_to_spare):
        available = available[available > available.min()]
    return max(start, available.min())


# By hash


def draws(rows: pl.LazyFrame, rule: SplitRule, key: Sequence[Column]) -> np.ndarray:
    """Give each row a number in [0, 1), which depends on its key alone, and never on its label."""
    keyed = rows.select(FILE, *(pl.col(column.target).alias(column.name) for column in key))
    hashes = np.concatenate([*thread_map(lambda frame: row_hashes(frame, rule.key), keyed.collect_batches())])

    # Equal rows are told apart by their occurrence in the file. So are rows without a group.
    if rule.keeps_together:
        is_numbered = keyed.select(pl.nth(1).is_null()).collect().to_series()  # the one column after FILE
    else:
        is_numbered = _is_repeated(hashes)
    numbered = keyed.select(FILE).collect().with_columns(hash=hashes).filter(is_numbered)
    numbers = numbered.select(pl.int_range(pl.len()).over("hash", FILE)).to_series()
    occurrence = np.zeros(len(hashes), np.uint64)
    occurrence[is_numbered.to_numpy()] = numbers.to_numpy()

    hashes = combine(hashes, occurrence)
    hashes >>= np.uint64(11)  # leaves the 53 bits that a float holds exactly
    return hashes / 2.0**53


def _is_repeated(hashes: np.ndarray) -> pl.Series:
    ordered = np.sort(hashes)
    repeated = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    return pl.Series(hashes).is_in(pl.Series(repeated).implode())


def split_by_draw(drawn: np.ndarray, validation: float, holdout: float) -> np.ndarray:
    """Give each row's part: the lowest draws are the holdout, and the next are for validation."""
    parts = np.full(len(drawn), TRAINING, np.int8)
    parts[drawn < holdout + validation] = VALIDATION
    parts[drawn < holdout] = HOLDOUT
    return parts


def row_hashes(frame: pl.DataFrame, key: Fields) -> np.ndarray:
    """Hash the `key` columns of each typed row. Stored splits follow these hashes, so they can never change."""
    rows = rows_of(frame, key)
    # Equal numbers must have equal bits: every NaN becomes infinity, and adding zero turns -0.0 into 0.0.
    numbers = np.where(np.isnan(rows.numeric), np.inf, rows.numeric + 0.0)
    columns = [*numbers.view(np.uint64).T, *rows.categorical.T]
    for ragged in rows.lists:
        # A list's hash is the sum of those of its items, so that their order does not count.
        item_hashes = combine(ragged.values, ragged.weights.view(np.uint32).astype(np.uint64))
        running_sums = np.concatenate([np.zeros(1, np.uint64), item_hashes.cumsum()])
        columns.append(np.diff(running_sums[ragged.offsets]))
    hashes = np.zeros(len(frame), np.uint64)
    for column in columns:
        hashes = combine(hashes, np.ascontiguousarray(column))
    return hashes
