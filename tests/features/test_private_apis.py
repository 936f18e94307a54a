"""Each name that adloom uses from outside the public API of Feast or Great Expectations.

If one of these fails after an upgrade, mend `store/feast_private.py` or `validation/gx_engine.py`.
"""

import pandas as pd
import polars as pl
import pytest

from adloom.features.store import feast_import  # noqa: F401
from adloom.features.validation import gx_engine

# isort: split
from feast.infra.common.materialization_job import MaterializationJobStatus
from feast.infra.offline_stores.offline_store import RetrievalMetadata
from feast.online_response import OnlineResponse
from feast.protos.feast.serving.ServingService_pb2 import GetOnlineFeaturesResponse
from feast.protos.feast.types.Value_pb2 import Value

from adloom.features.store.feast_private import PolarsJob, python_value, succeeded_job, values_and_times

FRAME = pd.DataFrame({"bid": [1, 2, 3]})


def test_feast_reads_a_join_through_its_private_hooks():
    metadata = RetrievalMetadata(features=["v:bid"], keys=[])
    job = PolarsJob(pl.DataFrame(FRAME), full_feature_names=False, on_demand_views=[], metadata=metadata)
    assert job.to_df().equals(FRAME)
    assert job.to_arrow().to_pydict() == {"bid": [1, 2, 3]}


def test_feast_takes_a_finished_job_for_a_success():
    assert succeeded_job("v").status() == MaterializationJobStatus.SUCCEEDED


def test_feasts_protobuf_values_become_python_values():
    values = [Value(), Value(double_val=0.5), Value(string_val="a"), Value(json_val='["a"]')]
    assert [python_value(value) for value in values] == [None, 0.5, "a", ["a"]]


def test_feasts_online_response_has_a_time_for_each_value():
    proto = GetOnlineFeaturesResponse()
    for name, seconds in (("bid", 7), ("floor", 9)):
        proto.metadata.feature_names.val.append(name)
        feature = proto.results.add()
        feature.values.add(double_val=0.5)
        feature.event_timestamps.add(seconds=seconds)
    assert values_and_times(OnlineResponse(proto), ["bid", "floor"]) == ({"bid": [0.5], "floor": [0.5]}, [9])


def test_great_expectations_finds_an_expectation_by_name_and_runs_it_without_a_progress_bar(capfd):
    name = "expect_column_values_to_be_between"
    assert name in gx_engine.expectation_names()
    (result,) = gx_engine.validate_frame(FRAME, [gx_engine.expectation_class(name)(column="bid", max_value=2)])
    assert result.result["unexpected_index_list"] == [2]
    assert capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "condition",
    [
        {"row_condition": "bid > 1", "condition_parser": "pandas"},
        {"row_condition": 'col("bid") > 1', "condition_parser": "great_expectations"},
        {"row_condition": {"type": "comparison", "column": {"name": "bid"}, "operator": ">", "parameter": 1}},
    ],
)
def test_great_expectations_gives_any_row_condition_as_a_pandas_query(condition):
    expectation = gx_engine.expectation_class("expect_column_values_to_not_be_null")(column="bid", **condition)
    assert FRAME.query(gx_engine.row_condition_query(expectation))["bid"].tolist() == [2, 3]
