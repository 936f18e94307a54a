"""Writes a view's rows into the online store, and if possible only those that have changed."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl

from ...infra.storage import staged
from ..sources.columns import TIME
from .online import OnlineRow, OnlineRows, Rows, new_edition

CHUNK_ROWS = 10_000


@dataclass(frozen=True)
class OnlineView:
    """How one view is stored online. Its methods take a frame with one row per entity: keys, time and features."""

    id: str
    entity: tuple[str, ...]
    features: tuple[str, ...]
    lifetime_us: int | None  # how long a row lasts by the clock, or None if it does not expire

    def row(self, stamped: int, values: tuple[Any, ...]) -> OnlineRow:
        expires = stamped + self.lifetime_us if self.lifetime_us else None
        return OnlineRow(stamped, expires, values)

    def publish(self, store: OnlineRows, rows: pl.DataFrame, *, as_of: datetime, folder: Path) -> None:
        """Make the store hold exactly these rows.

        A copy of them is left in `folder`, from which the next call can tell what has changed.
        """
        copy = folder / f"{self.id}.parquet"
        edition = new_edition(as_of)
        if not self._write_changes(store, rows, edition, copy):
            store.replace(self.id, self._chunks(rows), edition)
        with staged(copy) as draft:
            rows.write_parquet(draft, compression="lz4", metadata={"state": self._state(edition)})

    def merge(self, store: OnlineRows, rows: pl.DataFrame) -> None:
        """Add these rows to those in the store, except where it has a newer one."""
        for chunk in self._chunks(rows):
            store.merge(self.id, chunk)

    def _write_changes(self, store: OnlineRows, rows: pl.DataFrame, edition: str, copy: Path) -> bool:
        """Write what differs from the copy, and say whether that worked.

        Nothing is written if the store is not as the copy says, or if too much differs.
        """
        old_edition = store.edition(self.id)
        if not old_edition or not copy.exists():
            return False
        with copy.open("rb") as file:  # Polars would take a path for a glob
            if pl.read_parquet_metadata(file)["state"] != self._state(old_edition):
                return False
        old_rows = pl.read_parquet(copy, glob=False)
        if len(old_rows) != store.count(self.id):
            return False

        new = rows.select(self.entity, new=pl.struct(pl.all()))
        old = old_rows.select(self.entity, old=pl.struct(pl.all()))
        pairs = new.join(old, on=self.entity, how="left")
        changed = pairs.filter(pl.col("new").ne_missing(pl.col("old"))).select("new").unnest("new")
        removed = old_rows.select(self.entity).join(rows, on=self.entity, how="anti")
        if len(changed) + len(removed) > store.largest_amendment:
            return False
        return store.amend(self.id, self._chunks(changed), removed.rows(), old=old_edition, new=edition)

    def _state(self, edition: str) -> str:
        """Describe all that the stored rows depend on, besides the frame that they were made from."""
        return f"{edition} {self.lifetime_us}"

    def _chunks(self, rows: pl.DataFrame) -> Iterator[Rows]:
        # With the keys in order, SQLite only appends to its tree.
        for chunk in rows.sort(self.entity).iter_slices(CHUNK_ROWS):
            keys = chunk.select(self.entity).rows()
            times = chunk[TIME].to_physical().to_list()
            values = chunk.select(self.features).rows()
            yield zip(keys, map(self.row, times, values, strict=True), strict=True)
