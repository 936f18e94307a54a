"""Great Expectations, as the judge of the statistics that Polars computed."""

import os

os.environ["GX_ANALYTICS_ENABLED"] = "false"  # read on import

from collections import defaultdict
from collections.abc import Sequence

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.expectations import ExpectColumnValuesToBeBetween

from ..infra.errors import AdloomError
from .checks import Check, CheckResult


def judge(checks: Sequence[Check]) -> list[CheckResult]:
    """Checks with the same bounds are the rows of one column, because the cost is per expectation."""
    by_bounds: dict[tuple[float | None, float | None], dict[int, float]] = defaultdict(dict)
    for index, check in enumerate(checks):
        by_bounds[check.least, check.most][index] = check.found
    frame = pd.DataFrame({str(bounds): found for bounds, found in by_bounds.items()}, dtype=float)

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("profile").add_dataframe_asset("statistics")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
    expectations = [
        ExpectColumnValuesToBeBetween(column=str((least, most)), min_value=least, max_value=most)
        for least, most in by_bounds
    ]
    outcome = batch.validate(gx.ExpectationSuite("adloom", expectations), result_format="COMPLETE")

    failed: set[int] = set()
    for result in outcome.results:
        if "unexpected_index_list" not in result.result:
            raise AdloomError(f"Great Expectations could not judge the data: {result.exception_info}")
        failed.update(result.result["unexpected_index_list"])
    return [CheckResult(check, index not in failed) for index, check in enumerate(checks)]
