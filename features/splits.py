"""Which rows train, which stop the training, and which the gate judges."""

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
from .sources.columns import TIME, Column, field_columns
from .sources.derivation import Derivation
from .sources.snapshot import FILE

TRAINING, VALIDATION, HOLDOUT = range(3)
MAX_HELD_ROWS = 2_000_000  # in each of validation and holdout


class SplitRule(Section):
    """Stored in the bundle, so that a later run knows which rows a version has never seen."""

    by: Literal["time", "hash", "files"]
    fitted_until: datetime | None = None  # by time: every later row is unseen
    key: Fields = Fields()  # by hash: the source's columns that decide a row's draw
    keeps_together: bool = False  # whether rows with the same key share a draw
    holdout_below: float = 0  # rows with a draw below this are unseen
    hash: str = HASH_NAME
    key_derivation: Derivation | None = None  # how the key is made, if not as the version makes its inputs
    stores_rows: bool = False  # whether the bundle has a hash of each row that it has learnt from

    def key_columns(self, own: Derivation, current: Derivation) -> list[Column]:
        """Give the key's columns, as they are read from a source whose own derivation is `current`."""
        return (self.key_derivation or own).columns_beside(current, field_columns(self.key))


def hash_rule(table: Table, views: dict[str, View], earlier: SplitRule | None = None) -> SplitRule:
    """The key is the group, else the row id, else that of the `earlier` rule, else the inputs."""
    if identity := table.group or table.row_id:
        return SplitRule(by="hash", key=Fields(categorical=(identity,)), keeps_together=True)
    if earlier and earlier.by == "hash" and table.label_column not in earlier.key.names:
        return earlier.model_copy(update={"holdout_below": 0, "stores_rows": False})
    lookups = tuple(name for name in entity_columns(views) if name not in table.names)
    key = Fields(numeric=table.numeric, categorical=table.categorical + lookups, lists=table.lists)
    return SplitRule(by="hash", key=key)


def has_three_times(rows: pl.LazyFrame) -> bool:
    time = pl.col(TIME)
    return rows.select(((time > time.min()) & (time < time.max())).any()).collect().item()


Share = float | timedelta


def shares(table: Table, count: int) -> tuple[Share, Share]:
    """Of validation and holdout. A part that has files of its own takes no rows from the source."""
    validation, holdout = (
        0.0 if isinstance(share, str) else min(share, MAX_HELD_ROWS / count) if isinstance(share, float) else share
        for share in (table.split.validation, table.split.holdout)
    )
    return validation, holdout


def split_by_time(rows: pl.LazyFrame, validation: Share, holdout: Share) -> tuple[np.ndarray, SplitRule]:
    """Each row's part. Rows that share a time stay together, and each part gets at least one time."""
    times = rows.select(pl.col(TIME).to_physical()).collect().to_series().to_numpy()
    parts = np.full(len(times), TRAINING, np.int8)
    for part, share in ((HOLDOUT, holdout), (VALIDATION, validation)):
        if share:
            left = times[parts == TRAINING]
            if isinstance(share, timedelta):
                cut = left.max() - share // timedelta(microseconds=1) + 1
            else:
                position = max(0, len(left) - max(1, round(share * len(times))))
                cut = np.partition(left, position)[position]
            earliest = left[left > left.min()]
            if part == HOLDOUT and validation:
                earliest = earliest[earliest > earliest.min()]
            parts[(parts == TRAINING) & (times >= max(cut, earliest.min()))] = part
    newest = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=int(times[parts != HOLDOUT].max()))
    return parts, SplitRule(by="time", fitted_until=newest)


def draws(rows: pl.LazyFrame, rule: SplitRule, key: Sequence[Column]) -> np.ndarray:
    """A number in [0, 1) for each row, which depends on its key alone, and never on its label."""
    named = rows.select(FILE, *(pl.col(column.target).alias(column.name) for column in key))
    hashes = np.concatenate([*thread_map(lambda frame: row_hashes(frame, rule.key), named.collect_batches())])
    # Equal rows are told apart by their occurrence in the file. So are rows without a group.
    if rule.keeps_together:
        alike = named.select(pl.nth(1).is_null()).collect().to_series()
    else:
        ordered = np.sort(hashes)
        alike = pl.Series(hashes).is_in(pl.Series(np.unique(ordered[1:][ordered[1:] == ordered[:-1]])).implode())
        del ordered
    some = named.select(FILE).collect().with_columns(hash=hashes).filter(alike)
    occurrence = np.zeros(len(hashes), np.uint64)
    occurrence[alike.to_numpy()] = some.select(pl.int_range(pl.len()).over("hash", FILE)).to_series().to_numpy()
    hashes = combine(hashes, occurrence)
    hashes >>= np.uint64(11)
    return hashes / 2.0**53


def split_by_draw(drawn: np.ndarray, validation: float, holdout: float) -> np.ndarray:
    parts = np.full(len(drawn), TRAINING, np.int8)
    parts[drawn < holdout + validation] = VALIDATION
    parts[drawn < holdout] = HOLDOUT
    return parts


def row_hashes(frame: pl.DataFrame, key: Fields) -> np.ndarray:
    rows = rows_of(frame, key)
    numbers = np.where(np.isnan(rows.numeric), np.inf, rows.numeric + 0.0)  # one pattern for NaN, one for zero
    columns = [*numbers.view(np.uint64).T, *rows.categorical.T]
    for ragged in rows.lists:
        items = combine(ragged.values, ragged.weights.view(np.uint32).astype(np.uint64))
        totals = np.concatenate([np.zeros(1, np.uint64), items.cumsum()])  # a sum, so order does not count
        columns.append(np.diff(totals[ragged.offsets]))
    hashes = np.zeros(len(frame), np.uint64)
    for column in columns:
        hashes = combine(hashes, np.ascontiguousarray(column))
    return hashes
