"""Feast's online store and materialization engine, on packed rows.

Stock Feast spends its time on one protobuf per value. The engine writes without them, and
`online_read` builds them only for callers of a stock `FeatureStore`.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, cast

import polars as pl
from feast import FeatureView, RepoConfig
from feast.infra.common.materialization_job import MaterializationJobStatus, MaterializationTask
from feast.infra.compute_engines.base import ComputeEngine
from feast.infra.compute_engines.local.job import LocalMaterializationJob
from feast.infra.online_stores.online_store import OnlineStore
from feast.infra.registry.base_registry import BaseRegistry
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Value
from feast.repo_config import FeastConfigBaseModel
from feast.type_map import feast_value_type_to_python_type
from feast.utils import make_tzaware

from ..keys import key_of
from ..sources.columns import TIME
from .feast_offline import PolarsOfflineStore, entity_of, features_of
from .online import Key, OnlineRow, OnlineRows

BEGINNING = datetime(1, 1, 2, tzinfo=UTC)  # materializing from here replaces a view's whole table
FROZEN_TAG = "adloom_frozen"  # the project's present is not the clock, so online rows do not age
CHUNK_ROWS = 10_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class PackedOnlineStoreConfig(FeastConfigBaseModel):
    type: Literal["adloom.features.store.feast_online.PackedOnlineStore"]
    address: str  # a Redis URL or a SQLite file


class PackedOnlineStore(OnlineStore):
    _rows: OnlineRows | None = None

    def rows(self, config: RepoConfig) -> OnlineRows:
        self._rows = self._rows or OnlineRows(
            cast(PackedOnlineStoreConfig, config.online_store).address, config.project
        )
        return self._rows

    def online_read(
        self,
        config: RepoConfig,
        table: FeatureView,
        entity_keys: list[EntityKey],
        requested_features: list[str] | None = None,
    ) -> list[tuple[datetime | None, dict[str, Value] | None]]:
        entity, names = entity_of(table), features_of(table)
        return [
            (_EPOCH + row.stamped * _MICROSECOND, dict(zip(names, map(_proto, row.values), strict=True)))
            if row
            else (None, None)
            for row in self.rows(config).read(table.name, [_key(key, entity) for key in entity_keys])
        ]

    def online_write_batch(
        self,
        config: RepoConfig,
        table: FeatureView,
        data: list[tuple[EntityKey, dict[str, Value], datetime, datetime | None]],
        progress: Callable[[int], Any] | None,
    ) -> None:
        entity, names, lifetime = entity_of(table), features_of(table), _lifetime(table)
        rows = []
        for key, values, time, _ in data:
            stamped = (make_tzaware(time) - _EPOCH) // _MICROSECOND
            plain = [feast_value_type_to_python_type(values[name]) for name in names]
            rows.append((_key(key, entity), OnlineRow(stamped, lifetime and stamped + lifetime, plain)))
        self.rows(config).merge(table.name, rows)

    def update(self, config: RepoConfig, tables_to_delete: Sequence[FeatureView], *_: Any, **__: Any) -> None:
        self.teardown(config, tables_to_delete, [])

    def teardown(self, config: RepoConfig, tables: Sequence[FeatureView], entities: Sequence[Any]) -> None:
        for table in tables:
            self.rows(config).drop(table.name)


class PackingEngineConfig(FeastConfigBaseModel):
    type: Literal["adloom.features.store.feast_online.PackingEngine"]


class PackingEngine(ComputeEngine):
    def update(self, *_: Any, **__: Any) -> None:
        """Runs in the caller's process, so it has nothing to set up."""

    def teardown_infra(self, *_: Any, **__: Any) -> None:
        """Nor anything to remove."""

    def _materialize_one(self, registry: BaseRegistry, task: MaterializationTask, **_: Any) -> LocalMaterializationJob:
        view = task.feature_view
        assert isinstance(view, FeatureView) and view.batch_source and isinstance(self.online_store, PackedOnlineStore)
        start = max(task.start_time, task.end_time - view.ttl) if view.ttl else task.start_time
        latest = PolarsOfflineStore.pull_latest_from_table_or_query(
            self.repo_config, view.batch_source, entity_of(view), features_of(view), TIME, None, start, task.end_time
        )
        chunks = (_rows_of(frame, view) for frame in latest.frame.collect_batches(chunk_size=CHUNK_ROWS))
        rows = self.online_store.rows(self.repo_config)
        if task.start_time <= BEGINNING:
            rows.replace(view.name, chunks, task.end_time)
        else:
            for chunk in chunks:
                rows.merge(view.name, chunk)
        return LocalMaterializationJob(job_id=view.name, status=MaterializationJobStatus.SUCCEEDED)


def _rows_of(frame: pl.DataFrame, view: FeatureView) -> Iterator[tuple[Key, OnlineRow]]:
    lifetime = _lifetime(view)
    keys, values = frame.select(entity_of(view)).rows(), frame.select(features_of(view)).rows()
    for key, stamped, row in zip(keys, frame[TIME].to_physical().to_list(), values, strict=True):
        yield key, OnlineRow(stamped, lifetime and stamped + lifetime, row)


def _lifetime(view: FeatureView) -> int | None:
    return view.ttl // _MICROSECOND if view.ttl and FROZEN_TAG not in view.tags else None


def _key(key: EntityKey, entity: list[str]) -> Key:
    values = dict(zip(key.join_keys, key.entity_values, strict=True))
    return [key_of(feast_value_type_to_python_type(values[name])) for name in entity]


def _proto(value: float | str | list[Any] | None) -> Value:
    if value is None:
        return Value()
    if isinstance(value, list):
        return Value(json_val=json.dumps(value))
    return Value(string_val=value) if isinstance(value, str) else Value(double_val=value)
