"""Feast's online store and materialization engine, on packed rows.

Stock Feast spends its time on one protobuf per value. The engine writes without them, and `online_read` builds them
only for callers of a stock `FeatureStore`. Users' `feature_store.yaml` files name these classes by their import paths.
"""

import json
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, cast

import polars as pl
from feast import FeatureView, RepoConfig
from feast.infra.common.materialization_job import MaterializationJob, MaterializationTask
from feast.infra.compute_engines.base import ComputeEngine
from feast.infra.online_stores.online_store import OnlineStore
from feast.infra.registry.base_registry import BaseRegistry
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Value
from feast.repo_config import FeastConfigBaseModel

from ...infra.errors import UsageError
from ..point_in_time.join import current
from ..sources.columns import TIME
from ..values.keys import key_of
from .feast_offline import definition_of, scan_source
from .feast_private import python_value, succeeded_job
from .online import Key, OnlineRows
from .publishing import OnlineView

BEGINNING = datetime(1, 1, 2, tzinfo=UTC)  # materializing from here also removes entities that are gone
FROZEN_TAG = "adloom_frozen"  # marks a view whose project's present is not the clock, so its online rows do not age
STORED_TAG = "adloom_stored_as"  # holds the view id, so that a view under its plain name shares that id's rows
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class PackedOnlineStoreConfig(FeastConfigBaseModel):
    type: Literal["adloom.features.store.feast_online.PackedOnlineStore"]
    address: str  # a Redis URL or a SQLite file


class PackedOnlineStore(OnlineStore):
    """Lets a stock `FeatureStore` read and write the rows that adloom serves from."""

    _rows: OnlineRows | None = None

    def rows(self, config: RepoConfig) -> OnlineRows:
        if self._rows is None:
            address = cast(PackedOnlineStoreConfig, config.online_store).address
            self._rows = OnlineRows(address, config.project)
        return self._rows

    def online_read(
        self,
        config: RepoConfig,
        table: FeatureView,
        entity_keys: list[EntityKey],
        requested_features: list[str] | None = None,
    ) -> list[tuple[datetime | None, dict[str, Value] | None]]:
        view = _online_view(table)
        keys = [_key(entity_key, view.entity) for entity_key in entity_keys]
        answers: list[tuple[datetime | None, dict[str, Value] | None]] = []
        for row in self.rows(config).read(view.id, keys):
            if row is None:
                answers.append((None, None))
            else:
                values = dict(zip(view.features, map(_protobuf_value, row.values), strict=True))
                answers.append((_EPOCH + row.stamped * _MICROSECOND, values))
        return answers

    def online_write_batch(
        self,
        config: RepoConfig,
        table: FeatureView,
        data: list[tuple[EntityKey, dict[str, Value], datetime, datetime | None]],
        progress: Callable[[int], Any] | None,
    ) -> None:
        view = _online_view(table)
        rows = []
        for entity_key, protobufs, time, _created in data:
            if time.tzinfo is None:  # Feast takes such a time for UTC
                time = time.replace(tzinfo=UTC)
            values = tuple(python_value(protobufs[name]) for name in view.features)
            rows.append((_key(entity_key, view.entity), view.row((time - _EPOCH) // _MICROSECOND, values)))
        self.rows(config).merge(view.id, rows)

    def update(self, *_: Any, **__: Any) -> None:
        """Keep the rows of a view that leaves Feast's registry, because serving reads them without it."""

    def teardown(self, config: RepoConfig, tables: Sequence[FeatureView], entities: Sequence[Any]) -> None:
        """Refuse. Feast calls this before it empties its registry, so both the rows and the registry stay."""
        raise UsageError(
            f"{config.repo_path} is adloom's Feast repository, and its models are served from these features. "
            "Nothing was removed. To be rid of it, stop adloom and delete the folder."
        )


class PackingEngineConfig(FeastConfigBaseModel):
    type: Literal["adloom.features.store.feast_online.PackingEngine"]


class PackingEngine(ComputeEngine):
    """Materializes views straight from their snapshots into packed rows, in the caller's process."""

    def update(self, *_: Any, **__: Any) -> None:
        """Do nothing, since the engine has no infrastructure to set up."""

    def teardown_infra(self, *_: Any, **__: Any) -> None:
        """Do nothing, since the engine has no infrastructure to remove."""

    def materialize(
        self, registry: BaseRegistry, tasks: MaterializationTask | list[MaterializationTask], **_: Any
    ) -> list[MaterializationJob]:
        if not isinstance(tasks, list):
            tasks = [tasks]
        return [self._run(task) for task in tasks]

    def _run(self, task: MaterializationTask) -> MaterializationJob:
        config = self.repo_config
        feast_view = task.feature_view
        assert isinstance(feast_view, FeatureView)
        assert isinstance(self.online_store, PackedOnlineStore)
        assert config.repo_path
        store = self.online_store.rows(config)
        view = _online_view(feast_view)
        rows = current(scan_source(config, feast_view), definition_of(feast_view), task.end_time)
        if task.start_time <= BEGINNING:
            view.publish(store, rows, as_of=task.end_time, folder=config.repo_path / "online")
        else:  # a stock client asks for a span of time
            view.merge(store, rows.filter(pl.col(TIME) >= task.start_time))
        return succeeded_job(feast_view.name)


def _online_view(view: FeatureView) -> OnlineView:
    definition = definition_of(view)
    return OnlineView(
        id=view.tags.get(STORED_TAG, view.name),
        entity=definition.entity,
        features=definition.names,
        lifetime_us=view.ttl // _MICROSECOND if view.ttl and FROZEN_TAG not in view.tags else None,
    )


def _key(key: EntityKey, entity: Sequence[str]) -> Key:
    values = dict(zip(key.join_keys, key.entity_values, strict=True))
    return [key_of(python_value(values[name])) for name in entity]


def _protobuf_value(value: float | str | list[Any] | None) -> Value:
    if value is None:
        return Value()
    if isinstance(value, list):
        return Value(json_val=json.dumps(value))
    if isinstance(value, str):
        return Value(string_val=value)
    return Value(double_val=value)
