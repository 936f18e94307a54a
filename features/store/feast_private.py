"""Every use of a name that Feast marks as private, or keeps outside its plug-in interfaces.

`tests/features/test_private_apis.py` fails if an upgrade changes one.
"""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import polars as pl
import pyarrow as pa
from feast import OnDemandFeatureView
from feast.infra.common.materialization_job import MaterializationJob, MaterializationJobStatus
from feast.infra.compute_engines.local.job import LocalMaterializationJob
from feast.infra.offline_stores.offline_store import RetrievalJob, RetrievalMetadata
from feast.online_response import TIMESTAMP_POSTFIX, OnlineResponse
from feast.protos.feast.types.Value_pb2 import Value
from feast.type_map import feast_value_type_to_python_type


class PolarsJob(RetrievalJob):
    """A finished join, in the form that an offline store must return.

    Feast's `to_df` and `to_arrow` call the two private methods, and then add the features of on-demand views.
    """

    def __init__(
        self,
        frame: pl.DataFrame,
        *,
        full_feature_names: bool,
        on_demand_views: list[OnDemandFeatureView],
        metadata: RetrievalMetadata,
    ) -> None:
        self.frame = frame
        self._full_feature_names = full_feature_names
        self._on_demand_views = on_demand_views
        self._metadata = metadata

    @property
    def full_feature_names(self) -> bool:
        return self._full_feature_names

    @property
    def on_demand_feature_views(self) -> list[OnDemandFeatureView]:
        return self._on_demand_views

    @property
    def metadata(self) -> RetrievalMetadata:
        return self._metadata

    def _to_df_internal(self, timeout: int | None = None) -> pd.DataFrame:
        return self.frame.to_pandas()

    def _to_arrow_internal(self, timeout: int | None = None) -> pa.Table:
        return self.frame.to_arrow()


def succeeded_job(name: str) -> MaterializationJob:
    """Give what a compute engine returns for a view that it has materialized."""
    return LocalMaterializationJob(job_id=name, status=MaterializationJobStatus.SUCCEEDED)


def python_value(value: Value) -> Any:
    """Convert one of Feast's protobuf values."""
    return feast_value_type_to_python_type(value)


def values_and_times(response: OnlineResponse, features: Sequence[str]) -> tuple[dict[str, list[Any]], list[int]]:
    """Give an online response's values by feature, and the time of each row's newest value in seconds since 1970."""
    columns = response.to_dict(include_event_timestamps=True)
    times_by_row = zip(*(columns[name + TIMESTAMP_POSTFIX] for name in features), strict=True)
    return {name: columns[name] for name in features}, [max(times) for times in times_by_row]
