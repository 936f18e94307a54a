"""Feast's offline store, on Polars and the views' snapshots."""

from datetime import datetime
from typing import Any, Literal

import pandas as pd
import polars as pl
import pyarrow as pa
from feast import FeatureView, FileSource, RepoConfig
from feast.data_source import DataSource
from feast.infra.offline_stores.offline_store import OfflineStore, RetrievalJob, RetrievalMetadata
from feast.infra.registry.base_registry import BaseRegistry
from feast.repo_config import FeastConfigBaseModel

from ..keys import key_column
from ..settings import RESERVED_PREFIX
from ..sources.columns import INSTANT, TIME
from . import join

EVENT_TIME = "event_timestamp"  # Feast's name for the time in an entity frame


class PolarsOfflineStoreConfig(FeastConfigBaseModel):
    type: Literal["adloom.features.store.feast_offline.PolarsOfflineStore"]


class PolarsJob(RetrievalJob):
    def __init__(self, frame: pl.LazyFrame, full_feature_names: bool = False) -> None:
        self.frame = frame
        self._full_feature_names = full_feature_names

    @property
    def full_feature_names(self) -> bool:
        return self._full_feature_names

    @property
    def on_demand_feature_views(self) -> list[Any]:
        return []

    @property
    def metadata(self) -> RetrievalMetadata | None:
        return None

    def _to_df_internal(self, timeout: int | None = None) -> pd.DataFrame:
        return self.frame.collect().to_pandas()

    def _to_arrow_internal(self, timeout: int | None = None) -> pa.Table:
        return self.frame.collect().to_arrow()


class PolarsOfflineStore(OfflineStore):
    @staticmethod
    def get_historical_features(
        config: RepoConfig,
        feature_views: list[FeatureView],
        feature_refs: list[str],
        entity_df: pd.DataFrame | pl.DataFrame | str | None,
        registry: BaseRegistry,
        project: str,
        full_feature_names: bool = False,
    ) -> RetrievalJob:
        if entity_df is None or isinstance(entity_df, str):
            raise ValueError(f"adloom's offline store takes a frame of entity keys and {EVENT_TIME}.")
        events = pl.DataFrame(entity_df)
        time = events[TIME if TIME in events.columns else EVENT_TIME].cast(INSTANT).alias(TIME)
        joined = [events.lazy()]
        for view in feature_views:
            entity = entity_of(view)
            names = {
                feature.name: f"{view.name}__{feature.name}" if full_feature_names else feature.name
                for feature in view.features
                if f"{view.name}:{feature.name}" in feature_refs
            }
            lookups = pl.LazyFrame([time, *(key_column(events[key]).alias(key) for key in entity)])
            rows = _scan(config, view.batch_source).select(TIME, *entity, *names)
            joined.append(join.as_of(lookups, rows, entity, view.ttl or None).select(*names).rename(names))
        return PolarsJob(pl.concat(joined, how="horizontal"), full_feature_names)

    @staticmethod
    def pull_latest_from_table_or_query(
        config: RepoConfig,
        data_source: DataSource,
        join_key_columns: list[str],
        feature_name_columns: list[str],
        timestamp_field: str,
        created_timestamp_column: str | None,
        start_date: datetime,
        end_date: datetime,
    ) -> PolarsJob:
        rows = _scan(config, data_source).select(*join_key_columns, *feature_name_columns, TIME)
        return PolarsJob(join.latest(rows, join_key_columns, start_date, end_date))

    def validate_data_source(self, config: RepoConfig, data_source: DataSource) -> None:
        """Great Expectations has already judged the snapshot."""


def entity_of(view: FeatureView) -> list[str]:
    """In the order declared, which Feast's registry does not keep."""
    return in_declared_order(view, [column.name for column in view.entity_columns])


def features_of(view: FeatureView) -> list[str]:
    return in_declared_order(view, [feature.name for feature in view.features])


def in_declared_order(view: FeatureView, names: list[str]) -> list[str]:
    positions = {column.name: int(column.tags[RESERVED_PREFIX + "position"]) for column in view.schema}
    return sorted(names, key=positions.__getitem__)


def _scan(config: RepoConfig, source: DataSource | None) -> pl.LazyFrame:
    assert isinstance(source, FileSource) and config.repo_path
    return pl.scan_parquet(config.repo_path / source.path, glob=False, hive_partitioning=False)
