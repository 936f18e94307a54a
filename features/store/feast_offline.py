"""Feast's offline store, on Polars and the views' snapshots."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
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
from ..settings import View
from ..sources.columns import INSTANT, TIME
from . import join

DEFINITION_TAG = "adloom_definition"
EVENT_TIME = "event_timestamp"  # Feast's name for the time in an entity frame
SLICE_ROWS = 100_000

# Feast passes no argument of the caller's on to its offline store. Each thread has its own value of this.
_pinned: ContextVar[Path | None] = ContextVar("pinned", default=None)


@contextmanager
def preferring_snapshots_in(folder: Path | None) -> Iterator[None]:
    """Inside this block, and in this thread alone, a view's snapshot in the folder stands for its current one."""
    token = _pinned.set(folder)
    try:
        yield
    finally:
        _pinned.reset(token)


class PolarsOfflineStoreConfig(FeastConfigBaseModel):
    type: Literal["adloom.features.store.feast_offline.PolarsOfflineStore"]


class PolarsJob(RetrievalJob):
    def __init__(self, frame: pl.DataFrame, full_feature_names: bool = False) -> None:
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
        return self.frame.to_pandas()

    def _to_arrow_internal(self, timeout: int | None = None) -> pa.Table:
        return self.frame.to_arrow()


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
        sources = [scan_source(config, view) for view in feature_views]
        with ThreadPoolExecutor(1) as pool:  # while pandas' text is converted, which holds the GIL and one core
            joins = pool.map(join.prepare, sources, map(definition_of, feature_views))
            events = _from_pandas(entity_df) if isinstance(entity_df, pd.DataFrame) else entity_df
        time = events[TIME if TIME in events.columns else EVENT_TIME].cast(INSTANT).alias(TIME)
        joined = events.get_columns()
        for view, as_of in zip(feature_views, joins, strict=True):
            definition = definition_of(view)
            names = {
                name: f"{view.name}__{name}" if full_feature_names else name
                for name in definition.names
                if f"{view.name}:{name}" in feature_refs
            }
            queries = pl.DataFrame([time, *(key_column(events[key]).alias(key) for key in definition.entity)])
            joined.extend(as_of(queries).select(*names).rename(names))
        return PolarsJob(pl.DataFrame(joined), full_feature_names)

    def validate_data_source(self, config: RepoConfig, data_source: DataSource) -> None:
        """Great Expectations has already judged the snapshot."""


def definition_of(view: FeatureView) -> View:
    return _parsed(view.tags[DEFINITION_TAG])


def scan_source(config: RepoConfig, view: FeatureView) -> pl.LazyFrame:
    assert isinstance(view.batch_source, FileSource) and config.repo_path
    path = config.repo_path / view.batch_source.path
    folder = _pinned.get()
    if folder and (folder / path.name).exists():
        path = folder / path.name
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def _from_pandas(frame: pd.DataFrame) -> pl.DataFrame:
    """Through Arrow, which takes half the time of Polars. In slices, between which other threads get the GIL."""
    slices = (frame.iloc[start : start + SLICE_ROWS] for start in range(0, max(len(frame), 1), SLICE_ROWS))
    tables = [pa.Table.from_pandas(rows, preserve_index=False, nthreads=1) for rows in slices]
    return pl.DataFrame(pa.concat_tables(tables, promote_options="permissive"))


_parsed = lru_cache(View.model_validate_json)
