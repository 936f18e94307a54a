"""The project's Feast repository: applying views, materializing them, and joining them to events."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from . import feast_import  # noqa: F401

# isort: split
import polars as pl
import yaml
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, ValueType
from feast.types import Float64, Json, String

from ...infra.errors import AdloomError
from ...infra.registry import Registry
from ...infra.storage import staged
from ...infra.workspace import Workspace
from ..settings import View
from ..sources.columns import TIME
from .feast_definitions import write_definitions_file
from .feast_offline import DEFINITION_TAG, PolarsJob, preferring_snapshots_in
from .feast_online import BEGINNING, FROZEN_TAG, STORED_TAG
from .foreign import ForeignView
from .online import OnlineRows, online_address, view_id
from .snapshots import snapshot_path
from .tables import MORE_ROOM

NamedView = tuple[str, View]


class Repository:
    """Lives in `.adloom/feast`, which a stock `FeatureStore` can open too.

    `pinned` is a folder of view snapshots, under their usual names, which `join` reads in place of the current ones.
    """

    def __init__(self, workspace: Workspace, registry: Registry, pinned: Path | None = None) -> None:
        self._workspace = workspace
        self._pinned = pinned
        folder = workspace.folder("feast")
        config = {
            "project": registry.identity,
            "provider": "local",
            "registry": {"registry_type": "sql", "path": f"sqlite:///{folder / 'registry.db'}"},
            "offline_store": {"type": f"{__package__}.feast_offline.PolarsOfflineStore"},
            "online_store": {
                "type": f"{__package__}.feast_online.PackedOnlineStore",
                # Feast expands the variable, which keeps the password out of the file.
                "address": "${ADLOOM_REDIS_URL}" if workspace.redis_url else online_address(workspace),
            },
            "batch_engine": {"type": f"{__package__}.feast_online.PackingEngine"},
            "entity_key_serialization_version": 3,
        }
        with workspace.lock("feast"):
            write_definitions_file(folder)
            with staged(folder / "feature_store.yaml") as draft:
                draft.write_text(yaml.safe_dump(config))
            self.store = FeatureStore(str(folder))
            self._applied = {view.name for view in self.store.list_feature_views()}

    def materialize(
        self, views: list[NamedView], frozen_at: datetime | None, now: datetime, current: Sequence[NamedView] = ()
    ) -> dict[str, int]:
        """Make the online store hold each entity's row as of the present, and no other. Gives the rows by view id.

        Those that are `current` also get their plain names, for users of a stock `FeatureStore`.
        """
        names = [view_id(*view) for view in views]
        if not names:  # which Feast would take to mean all
            return {}
        self._apply(views, {FROZEN_TAG: "true"} if frozen_at else {}, current)
        with self._workspace.lock("feast"):
            self.store.materialize(BEGINNING, frozen_at or now, names)
        online = OnlineRows(online_address(self._workspace), self.store.project)
        if lost := [name for name in names if not online.edition(name)]:  # writing one view may evict another
            raise AdloomError(f"The online store dropped {', '.join(lost)} as soon as it was written. {MORE_ROOM}")
        return {name: online.count(name) for name in names}

    def join(self, events: pl.DataFrame, views: dict[str, View]) -> pl.DataFrame:
        """Add each view's features as of each event. A view's key may come from an earlier view."""
        own = [(name, view) for name, view in views.items() if not view.feast]
        self._apply([view for view in own if view_id(*view) not in self._applied], {})
        for name, view in views.items():
            # Feast hands any frame to the offline store, and a Polars one needs no conversion.
            queries: Any = events.select(*view.entity, TIME)
            if view.feast:
                events = events.with_columns(ForeignView(self._workspace.root, name, view).as_of(queries))
                continue
            references = [f"{view_id(name, view)}:{feature}" for feature in view.names]
            with preferring_snapshots_in(self._pinned):
                job = self.store.get_historical_features(queries, references)
            assert isinstance(job, PolarsJob)
            events = events.with_columns(job.frame.select(view.names))
        return events

    def _apply(self, views: list[NamedView], tags: dict[str, str], current: Sequence[NamedView] = ()) -> None:
        objects: dict[str, Any] = {}
        for name, view in views:
            identity = view_id(name, view)
            entities = [
                Entity(name=f"{identity}_key{index}", join_keys=[key], value_type=ValueType.STRING)
                for index, key in enumerate(view.entity)
            ]
            types = dict.fromkeys(view.numeric, Float64) | dict.fromkeys(view.lists, Json)
            path = snapshot_path(self._workspace, name, view).relative_to(self.store.repo_path)
            objects |= {entity.name: entity for entity in entities}
            named = partial(
                FeatureView,
                entities=entities,
                schema=[Field(name=name, dtype=types.get(name, String)) for name in view.entity + view.names],
                source=FileSource(name=identity, path=str(path), timestamp_field=TIME),
                ttl=view.ttl or timedelta(0),
            )
            own = tags | {DEFINITION_TAG: view.model_dump_json(), STORED_TAG: identity}
            for title in (identity, *[identity.rpartition("_")[0]] * ((name, view) in current)):
                objects[title] = named(name=title, tags=own)
        if objects:
            with self._workspace.lock("feast"):
                self.store.apply(list(objects.values()))
            self._applied |= set(objects)
