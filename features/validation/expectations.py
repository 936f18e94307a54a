"""Has Great Expectations judge the built-in checks. Importing this takes seconds, so do it where it is needed."""

import math
from collections.abc import Sequence

import pandas as pd

from ...infra.errors import AdloomError
from .checks import Check, CheckResult
from .gx_engine import expectation_class, validate_frame


def judge(checks: Sequence[Check]) -> list[CheckResult]:
    """Say whether each check's statistic is within its bounds, in order.

    Great Expectations' cost is per expectation, so the checks are the rows of one frame, on which two expectations
    run. `suites` saves the outcome with an expectation for each check.
    """
    if not checks:
        return []
    rows = [(check.least, check.found, check.most) for check in checks]
    frame = pd.DataFrame(rows, columns=pd.Index(["least", "found", "most"]), dtype=float)
    frame = frame.fillna({"least": -math.inf, "most": math.inf})
    a_exceeds_b = expectation_class("expect_column_pair_values_a_to_be_greater_than_b")
    expectations = [
        a_exceeds_b(column_A="found", column_B="least", or_equal=True),
        a_exceeds_b(column_A="most", column_B="found", or_equal=True),
    ]
    failed: set[int] = set()
    for result in validate_frame(frame, expectations):
        if "unexpected_index_list" not in result.result:
            raise AdloomError(f"Great Expectations could not judge the data: {result.exception_info}")
        failed.update(result.result["unexpected_index_list"])
    return [CheckResult(check, passed=index not in failed) for index, check in enumerate(checks)]
