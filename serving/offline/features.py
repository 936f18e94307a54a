"""The features of rows that are scored outside a replica."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from ...features.settings import View
from ...features.sources.columns import TIME, field_columns
from ...features.store.online import OnlineRows, online_address, view_id
from ...features.store.pinning import PinnedViews
from ...features.store.snapshots import ensure_snapshot
from ...features.values.times import INSTANT
from ...infra.registry import Registry
from ...infra.workspace import Workspace
from ...trainers.manifest import Manifest

if TYPE_CHECKING:
    from ...features.store.repository import Repository


@dataclass(frozen=True)
class Features:
    """Adds the features of a version's views to typed rows."""

    workspace: Workspace
    registry: Registry
    manifest: Manifest
    pinned: Path | None = None  # a folder in which the views are held still

    @contextmanager
    def held_still(self) -> Iterator[Features]:
        """Give features that are joined from one state of each view, for a job that takes many batches."""
        with tempfile.TemporaryDirectory(dir=self.workspace.folder("scratch")) as folder:
            yield replace(self, pinned=Path(folder))

    def add_to(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Join each view as of the rows' times. Rows without a time get what a request would get now.

        A feature that the rows bring themselves stays as it is.
        """
        for name, view in self.manifest.recipe.views.items():
            features = self._features_of(rows, name, view)
            rows = rows.with_columns(features[feature] for feature in view.names if feature not in rows.columns)
        return rows

    def _features_of(self, rows: pl.DataFrame, name: str, view: View) -> pl.DataFrame:
        if TIME in rows.columns:
            return self._repository.join(rows.select(*view.entity, TIME), {name: view})
        if self._is_kept_online(name, view):
            return self._look_up_online(rows.select(view.entity), name, view)
        present = pl.lit(self._present(), INSTANT).alias(TIME)
        return self._repository.join(rows.select(*view.entity, present), {name: view})

    def _is_kept_online(self, name: str, view: View) -> bool:
        """Say whether this definition's online rows are current. Those that nothing serves any longer grow old."""
        if view.feast:
            return False
        materialized = self.registry.views().get(name)
        if not materialized:
            return False
        as_of = self._online.as_of(view_id(name, view))
        return as_of is not None and as_of >= materialized.as_of

    def _look_up_online(self, keys: pl.DataFrame, name: str, view: View) -> pl.DataFrame:
        entities = keys.unique()
        blank = view.blank
        values = [row.values if row else blank for row in self._online.read(view_id(name, view), entities.rows())]
        schema = {column.name: column.blank(0).dtype for column in field_columns(view)}
        by_entity = entities.hstack(pl.DataFrame(values, schema, orient="row"))
        return keys.join(by_entity, on=view.entity, how="left", maintain_order="left", nulls_equal=True)

    def _present(self) -> datetime:
        """Give the project's present, as last materialized or as it stood still when the version was trained."""
        instants = [view.as_of for view in self.registry.views().values()]
        if frozen := self.manifest.lineage.frozen_present:
            instants.append(datetime.fromisoformat(frozen))
        return max(instants, default=datetime.now(UTC))

    @cached_property
    def _online(self) -> OnlineRows:
        return OnlineRows(online_address(self.workspace), self.registry.identity)

    @cached_property
    def _repository(self) -> Repository:
        from ...features.store.repository import Repository  # Feast is slow to import

        for name, view in self.manifest.recipe.views.items():
            ensure_snapshot(self.workspace, name, view)
        if self.pinned:
            PinnedViews(self.workspace, self.pinned).pin(self.manifest.recipe.views.items())
        return Repository(self.workspace, self.registry, pinned=self.pinned)
