"""Feast's online store and materialization engine, on packed rows.

Stock Feast spends its time on one protobuf per value. The engine writes without them, and
`online_read` builds them only for callers of a stock `FeatureStore`.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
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

from ...infra.errors import UsageError
from ...infra.storage import staged
from ..keys import key_of
from ..point_in_time.join import current
from ..sources.columns import TIME
from .feast_offline import definition_of, scan_source
from .online import Key, OnlineRow, OnlineRows, Rows, new_edition

BEGINNING = datetime(1, 1, 2, tzinfo=UTC)  # materializing from here also removes entities that are gone
FROZEN_TAG = "adloom_frozen"  # the project's present is not the clock, so online rows do not age
STORED_TAG = "adloom_stored_as"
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
        entity, names = definition_of(table).entity, definition_of(table).names
        return [
            (_EPOCH + row.stamped * _MICROSECOND, dict(zip(names, map(_proto, row.values), strict=True)))
            if row
            else (None, None)
            for row in self.rows(config).read(_stored(table), [_key(key, entity) for key in entity_keys])
        ]

    def online_write_batch(
        self,
        config: RepoConfig,
        table: FeatureView,
        data: list[tuple[EntityKey, dict[str, Value], datetime, datetime | None]],
        progress: Callable[[int], Any] | None,
    ) -> None:
        entity, names, lifetime = definition_of(table).entity, definition_of(table).names, _lifetime(table)
        rows = []
        for key, values, time, _ in data:
            stamped = (make_tzaware(time) - _EPOCH) // _MICROSECOND
            plain = tuple(feast_value_type_to_python_type(values[name]) for name in names)
            rows.append((_key(key, entity), OnlineRow(stamped, lifetime and stamped + lifetime, plain)))
        self.rows(config).merge(_stored(table), rows)

    def update(self, *_: Any, **__: Any) -> None:
        """The rows of a view that leaves Feast's registry stay, because serving reads them without it."""

    def teardown(self, config: RepoConfig, tables: Sequence[FeatureView], entities: Sequence[Any]) -> None:
        """Feast calls this before it empties its registry, so refusing here keeps both."""
        raise UsageError(
            f"{config.repo_path} is adloom's Feast repository, and its models are served from these features. "
            "Nothing was removed. To be rid of it, stop adloom and delete the folder."
        )


class PackingEngineConfig(FeastConfigBaseModel):
    type: Literal["adloom.features.store.feast_online.PackingEngine"]


class PackingEngine(ComputeEngine):
    def update(self, *_: Any, **__: Any) -> None:
        """Runs in the caller's process, so it has nothing to set up."""

    def teardown_infra(self, *_: Any, **__: Any) -> None:
        """Nor anything to remove."""

    def _materialize_one(self, registry: BaseRegistry, task: MaterializationTask, **_: Any) -> LocalMaterializationJob:
        view = task.feature_view
        assert isinstance(view, FeatureView) and isinstance(self.online_store, PackedOnlineStore)
        rows = self.online_store.rows(self.repo_config)
        wanted = current(scan_source(self.repo_config, view), definition_of(view), task.end_time)
        if task.start_time <= BEGINNING:
            assert self.repo_config.repo_path
            _mirror(
                rows, view, wanted, task.end_time, self.repo_config.repo_path / "online" / f"{_stored(view)}.parquet"
            )
        else:
            for chunk in _chunks(wanted.filter(pl.col(TIME) >= task.start_time), view):
                rows.merge(_stored(view), chunk)
        return LocalMaterializationJob(job_id=view.name, status=MaterializationJobStatus.SUCCEEDED)


def _mirror(rows: OnlineRows, view: FeatureView, wanted: pl.DataFrame, as_of: datetime, record: Path) -> None:
    """Make the table hold exactly `wanted`, if possible by writing only what differs from the record of its rows."""
    edition = new_edition(as_of)
    if not _amend(rows, view, wanted, edition, record):
        rows.replace(_stored(view), _chunks(wanted, view), edition)
    with staged(record) as draft:
        wanted.write_parquet(draft, compression="lz4", metadata={"state": f"{edition} {_lifetime(view)}"})


def _amend(rows: OnlineRows, view: FeatureView, wanted: pl.DataFrame, edition: str, record: Path) -> bool:
    """False if the table is not as recorded, or too much of it differs. Nothing is written then."""
    table = _stored(view)
    entity = definition_of(view).entity
    old_edition = rows.edition(table)
    if not old_edition or not record.exists():
        return False
    with record.open("rb") as file:
        if pl.read_parquet_metadata(file)["state"] != f"{old_edition} {_lifetime(view)}":
            return False
    held = pl.read_parquet(record, glob=False)
    if len(held) != rows.count(table):
        return False
    pairs = wanted.select(entity, new=pl.struct(pl.all())).join(
        held.select(entity, old=pl.struct(pl.all())), entity, "left"
    )
    changed = pairs.filter(pl.col("new").ne_missing(pl.col("old"))).select("new").unnest("new")
    removed = held.select(entity).join(wanted, entity, "anti")
    if len(changed) + len(removed) > rows.largest_amendment:
        return False
    return rows.amend(table, _chunks(changed, view), removed.rows(), old=old_edition, new=edition)


def _chunks(frame: pl.DataFrame, view: FeatureView) -> Iterator[Rows]:
    definition, lifetime = definition_of(view), _lifetime(view)
    for part in frame.sort(definition.entity).iter_slices(CHUNK_ROWS):  # in order, SQLite only appends to its tree
        keys, values = part.select(definition.entity).rows(), part.select(definition.names).rows()
        times = part[TIME].to_physical().to_list()
        yield zip(
            keys,
            (OnlineRow(t, lifetime and t + lifetime, row) for t, row in zip(times, values, strict=True)),
            strict=True,
        )


def _stored(view: FeatureView) -> str:
    """A view under its plain name shares the rows of its current definition."""
    return view.tags.get(STORED_TAG, view.name)


def _lifetime(view: FeatureView) -> int | None:
    return view.ttl // _MICROSECOND if view.ttl and FROZEN_TAG not in view.tags else None


def _key(key: EntityKey, entity: Sequence[str]) -> Key:
    values = dict(zip(key.join_keys, key.entity_values, strict=True))
    return [key_of(feast_value_type_to_python_type(values[name])) for name in entity]


def _proto(value: float | str | list[Any] | None) -> Value:
    if value is None:
        return Value()
    if isinstance(value, list):
        return Value(json_val=json.dumps(value))
    return Value(string_val=value) if isinstance(value, str) else Value(double_val=value)
