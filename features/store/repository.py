"""The project's Feast repository: registering views, materializing them, and joining them to events."""

from collections.abc import Sequence
from datetime import datetime, timedelta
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
from .backends.redis import MORE_ROOM
from .feast_definitions import write_definitions_file
from .feast_offline import DEFINITION_TAG, preferring_snapshots_in
from .feast_online import BEGINNING, FROZEN_TAG, STORED_TAG
from .feast_private import PolarsJob
from .foreign import ForeignView
from .online import OnlineRows, feast_name, online_address, view_id
from .snapshots import snapshot_path

NamedView = tuple[str, View]


class Repository:
    """The Feast repository in `.adloom/feast`, which a stock `FeatureStore` can open too."""

    def __init__(self, workspace: Workspace, registry: Registry, pinned: Path | None = None) -> None:
        """`pinned` is the folder of a `PinnedViews`, whose snapshots `join` reads in place of the current ones."""
        self._workspace = workspace
        self._pinned = pinned
        folder = workspace.folder("feast")
        with workspace.lock("feast"):
            write_definitions_file(folder)
            with staged(folder / "feature_store.yaml") as draft:
                draft.write_text(yaml.safe_dump(_feast_settings(workspace, project=registry.identity)))
            self.store = FeatureStore(str(folder))
            self._registered = {view.name for view in self.store.list_feature_views()}

    def materialize(
        self, views: list[NamedView], frozen_at: datetime | None, now: datetime, current: Sequence[NamedView] = ()
    ) -> dict[str, int]:
        """Make the online store hold each entity's row as of the present, and count the rows by view id.

        The present is `frozen_at` if the project sets one, and otherwise `now`. The views that are also `current`, as
        in the project file, get their plain names too, for users of a stock `FeatureStore`.
        """
        ids = [view_id(name, view) for name, view in views]
        if not ids:  # which Feast would take to mean all
            return {}
        self._register(views, is_frozen=frozen_at is not None, current=current)
        with self._workspace.lock("feast"):
            self.store.materialize(start_date=BEGINNING, end_date=frozen_at or now, feature_views=ids)

        online = OnlineRows(online_address(self._workspace), self.store.project)
        evicted = [identity for identity in ids if not online.edition(identity)]  # writing one may evict another
        if evicted:
            raise AdloomError(f"The online store dropped {', '.join(evicted)} as soon as it was written. {MORE_ROOM}")
        return {identity: online.count(identity) for identity in ids}

    def join(self, events: pl.DataFrame, views: dict[str, View]) -> pl.DataFrame:
        """Add each view's features as of each event. A view's key may come from an earlier view."""
        unregistered = [
            (name, view)
            for name, view in views.items()
            if not view.feast and view_id(name, view) not in self._registered
        ]
        self._register(unregistered)
        for name, view in views.items():
            events = events.with_columns(self._features(name, view, events.select(*view.entity, TIME)))
        return events

    def _features(self, name: str, view: View, queries: pl.DataFrame) -> pl.DataFrame:
        if view.feast:
            return ForeignView(self._workspace.root, name, view).as_of(queries)
        references = [f"{view_id(name, view)}:{feature}" for feature in view.names]
        entity_frame: Any = queries  # Feast hands any frame on to the offline store, so it need not be pandas
        with preferring_snapshots_in(self._pinned):
            job = self.store.get_historical_features(entity_frame, references)
        assert isinstance(job, PolarsJob)
        return job.frame.select(view.names)

    def _register(self, views: list[NamedView], *, is_frozen: bool = False, current: Sequence[NamedView] = ()) -> None:
        """Add views and their entities to Feast's registry, as `feast apply` does."""
        objects: dict[str, Any] = {}
        for name, view in views:
            identity = view_id(name, view)
            entities = [
                Entity(name=f"{identity}_key{index}", join_keys=[key], value_type=ValueType.STRING)
                for index, key in enumerate(view.entity)
            ]
            objects |= {entity.name: entity for entity in entities}

            path = snapshot_path(self._workspace, name, view).relative_to(self.store.repo_path)
            tags = {DEFINITION_TAG: view.model_dump_json(), STORED_TAG: identity}
            if is_frozen:
                tags[FROZEN_TAG] = "true"
            titles = [identity, feast_name(name)] if (name, view) in current else [identity]
            for title in titles:
                objects[title] = FeatureView(
                    name=title,
                    entities=entities,
                    schema=_feast_schema(view),
                    source=FileSource(name=identity, path=str(path), timestamp_field=TIME),
                    ttl=view.ttl or timedelta(0),  # to Feast, zero is no limit
                    tags=tags,
                )
        if objects:
            with self._workspace.lock("feast"):
                self.store.apply(list(objects.values()))
            self._registered |= set(objects)


def _feast_settings(workspace: Workspace, project: str) -> dict[str, Any]:
    """Give the content of `feature_store.yaml`."""
    # Feast expands the variable, which keeps the password out of the file.
    address = "${ADLOOM_REDIS_URL}" if workspace.redis_url else online_address(workspace)
    return {
        "project": project,
        "provider": "local",
        "registry": {"registry_type": "sql", "path": f"sqlite:///{workspace.folder('feast') / 'registry.db'}"},
        "offline_store": {"type": f"{__package__}.feast_offline.PolarsOfflineStore"},
        "online_store": {"type": f"{__package__}.feast_online.PackedOnlineStore", "address": address},
        "batch_engine": {"type": f"{__package__}.feast_online.PackingEngine"},
        "entity_key_serialization_version": 3,
    }


def _feast_schema(view: View) -> list[Field]:
    """Declare numbers as floats and lists as JSON. Keys and categories are text."""
    types = dict.fromkeys(view.by_form.numeric, Float64) | dict.fromkeys(view.by_form.lists, Json)
    return [Field(name=name, dtype=types.get(name, String)) for name in view.entity + view.names]
