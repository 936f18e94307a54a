"""Feast's offline store, on Polars and the views' snapshots.

Users' `feature_store.yaml` files name its class by its import path.
"""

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
from feast import FeatureView, FileSource, OnDemandFeatureView, RepoConfig
from feast.data_source import DataSource
from feast.infra.offline_stores.offline_store import OfflineStore, RetrievalJob, RetrievalMetadata
from feast.infra.registry.base_registry import BaseRegistry
from feast.repo_config import FeastConfigBaseModel

from ...infra.errors import UsageError
from ..point_in_time import join
from ..settings import View
from ..sources.columns import TIME
from ..values.keys import key_column
from ..values.times import INSTANT
from .feast_private import PolarsJob

DEFINITION_TAG = "adloom_definition"  # holds the `View`, as JSON
EVENT_TIME = "event_timestamp"  # Feast's name for the time in an entity frame
SLICE_ROWS = 100_000  # of a pandas frame, converted at once

# Feast passes no argument of the caller's on to its offline store. Each thread has its own value of this.
_pinned: ContextVar[Path | None] = ContextVar("pinned", default=None)


@contextmanager
def preferring_snapshots_in(folder: Path | None) -> Iterator[None]:
    """Make joins read a view's snapshot from this folder if it is there, inside the block and in this thread alone."""
    token = _pinned.set(folder)
    try:
        yield
    finally:
        _pinned.reset(token)


class PolarsOfflineStoreConfig(FeastConfigBaseModel):
    type: Literal["adloom.features.store.feast_offline.PolarsOfflineStore"]


class PolarsOfflineStore(OfflineStore):
    """Answers `get_historical_features`, for adloom and for a stock `FeatureStore` alike."""

    supports_filter_by_created_timestamp = True  # it always does, asked or not

    @staticmethod
    def get_historical_features(
        config: RepoConfig,
        feature_views: list[FeatureView],
        feature_refs: list[str],
        entity_df: pd.DataFrame | pl.DataFrame | str | None,
        registry: BaseRegistry,
        project: str,
        full_feature_names: bool = False,
        filter_by_created_timestamp: bool = False,
        **_: Any,
    ) -> RetrievalJob:
        if entity_df is None or isinstance(entity_df, str):
            raise ValueError(f"adloom's offline store takes a frame of entity keys and {EVENT_TIME}.")
        definitions = [definition_of(view) for view in feature_views]
        sources = [scan_source(config, view) for view in feature_views]
        # A thread indexes the views while the frame is converted, which for pandas' text holds the GIL and one core.
        with ThreadPoolExecutor(1) as pool:
            joins = pool.map(join.prepare, sources, definitions)
            events = _from_pandas(entity_df) if isinstance(entity_df, pd.DataFrame) else entity_df

        time_column = _time_column(events)
        times = events[time_column].cast(INSTANT).alias(TIME)
        joined = events.get_columns()
        for view, as_of in zip(feature_views, joins, strict=True):
            # A projection may give the view another name, and take its keys from columns with other names.
            key_columns = view.projection.join_key_map
            keys = [key_column(events[key_columns.get(key, key)]).alias(key) for key in definition_of(view).entity]
            names = _output_names(view.projection.name_to_use(), feature_refs, full_feature_names)
            features = as_of(pl.DataFrame([times, *keys]))
            joined.extend(features.select(*names).rename(names))
        return PolarsJob(
            pl.DataFrame(joined),
            full_feature_names=full_feature_names,
            on_demand_views=OnDemandFeatureView.get_requested_odfvs(feature_refs, project, registry),
            metadata=RetrievalMetadata(feature_refs, keys=[name for name in events.columns if name != time_column]),
        )

    def validate_data_source(self, config: RepoConfig, data_source: DataSource) -> None:
        """Do nothing, since a snapshot exists only once it has passed its checks."""


def definition_of(view: FeatureView) -> View:
    """Give the definition that adloom registered a Feast view with."""
    if DEFINITION_TAG not in view.tags:
        raise UsageError(
            f'adloom\'s stores hold only the views of its project file, and "{view.name}" is not one. '
            "Declare it there under `features`, or keep it in a Feast repository of your own."
        )
    return _parse_definition(view.tags[DEFINITION_TAG])


def scan_source(config: RepoConfig, view: FeatureView) -> pl.LazyFrame:
    """Scan a view's snapshot: the pinned one if there is one, and otherwise the current one."""
    assert isinstance(view.batch_source, FileSource) and config.repo_path
    path = config.repo_path / view.batch_source.path
    folder = _pinned.get()
    if folder and (folder / path.name).exists():
        path = folder / path.name
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def _time_column(events: pl.DataFrame) -> str:
    """Find the column of event times. As in Feast's own stores, the only column of times will do under any name."""
    for name in (TIME, EVENT_TIME):
        if name in events.columns:
            return name
    candidates = [name for name, dtype in events.schema.items() if dtype == pl.Datetime]
    if len(candidates) != 1:
        raise ValueError(f"The entity frame needs a column named {EVENT_TIME}, with the time of each event.")
    return candidates[0]


def _output_names(view_name: str, feature_refs: list[str], full_feature_names: bool) -> dict[str, str]:
    """Map each feature that is asked of one view to the name of its column in the result."""
    prefix = f"{view_name}:"
    features = [reference.removeprefix(prefix) for reference in feature_refs if reference.startswith(prefix)]
    return {name: f"{view_name}__{name}" if full_feature_names else name for name in features}


def _from_pandas(frame: pd.DataFrame) -> pl.DataFrame:
    """Convert a frame through Arrow, in half of Polars' time. Between slices, other threads get the GIL."""
    slices = (frame.iloc[start : start + SLICE_ROWS] for start in range(0, max(len(frame), 1), SLICE_ROWS))
    converted = [pa.Table.from_pandas(rows, preserve_index=False, nthreads=1) for rows in slices]
    return pl.DataFrame(pa.concat_tables(converted, promote_options="permissive"))


@lru_cache
def _parse_definition(text: str) -> View:
    return View.model_validate_json(text)
