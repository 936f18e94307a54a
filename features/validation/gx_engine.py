"""The one module that imports Great Expectations, and so the only one that uses names outside its public API.

Those names have no public counterpart. `tests/features/test_private_apis.py` fails if an upgrade changes one.
"""

import os
import threading

os.environ["GX_ANALYTICS_ENABLED"] = "false"  # read on import

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import great_expectations as gx
import pandas as pd
from great_expectations.core import ExpectationValidationResult
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.execution_engine import PandasExecutionEngine
from great_expectations.expectations import Expectation
from great_expectations.expectations.registry import get_expectation_impl, list_registered_expectation_implementations
from great_expectations.expectations.row_conditions import PassThroughCondition
from tqdm import tqdm

# Great Expectations makes a progress bar even when they are off. Its default lock would start the resource
# tracker of multiprocessing: a process that outlives adloom for a moment, and warns of a leak.
tqdm.set_lock(threading.RLock())


def validate_frame(
    frame: pd.DataFrame, expectations: Sequence[Expectation], detail: Literal["BASIC", "COMPLETE"] = "COMPLETE"
) -> list[ExpectationValidationResult]:
    """Judge a frame in a context that lives in memory. Results may come in another order than the expectations."""
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("adloom").add_dataframe_asset("frame")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
    return batch.validate(gx.ExpectationSuite("adloom", expectations), result_format=detail).results


def create_file_context(folder: Path) -> None:
    """Lay out an empty context, which sends no analytics whoever opens it."""
    gx.get_context(mode="file", context_root_dir=folder).enable_analytics(False)


def expectation_names() -> list[str]:
    """List the expectations that there are, by names such as `expect_column_values_to_be_between`."""
    return list_registered_expectation_implementations()


def expectation_class(name: str) -> Callable[..., Expectation]:
    """Find an expectation's class by its name. Each class takes arguments of its own."""
    return get_expectation_impl(name)


def row_condition_query(expectation: Expectation) -> str | None:
    """Give an expectation's `row_condition` as a pandas query, however it was written, or None if it has none."""
    condition = getattr(expectation, "row_condition", None)
    if condition is None:
        return None
    if isinstance(condition, PassThroughCondition):
        return condition.pass_through_filter
    return PandasExecutionEngine().condition_to_filter_clause(condition)
