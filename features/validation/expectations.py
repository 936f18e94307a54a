"""Great Expectations: the judge of the statistics that Polars computed, and of users' own expectations."""

import os

os.environ["GX_ANALYTICS_ENABLED"] = "false"  # read on import

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import great_expectations as gx
import pandas as pd
import polars as pl
from great_expectations.core import ExpectationValidationResult
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.expectations import Expectation, ExpectColumnPairValuesAToBeGreaterThanB
from great_expectations.expectations.registry import get_expectation_impl, list_registered_expectation_implementations

from ...infra.errors import AdloomError, UsageError
from ...infra.settings import suggest
from .checks import Check, CheckResult

Declared = Sequence[dict[str, dict[str, Any]]]  # each is {an expectation's name: its arguments}


def judge(checks: Sequence[Check]) -> list[CheckResult]:
    """The checks are the rows of one table, because Great Expectations' cost is per expectation."""
    if not checks:
        return []
    frame = pd.DataFrame([{"least": c.least, "found": c.found, "most": c.most} for c in checks], dtype=float)
    frame = frame.fillna({"least": -math.inf, "most": math.inf})
    pairs = (("found", "least"), ("most", "found"))
    expectations = [ExpectColumnPairValuesAToBeGreaterThanB(column_A=a, column_B=b, or_equal=True) for a, b in pairs]
    failed: set[int] = set()
    for result in validate_frame(frame, expectations):
        if "unexpected_index_list" not in result.result:
            raise AdloomError(f"Great Expectations could not judge the data: {result.exception_info}")
        failed.update(result.result["unexpected_index_list"])
    return [CheckResult(check, index not in failed) for index, check in enumerate(checks)]


def judge_rows(
    declared: Declared, rows: pl.LazyFrame, source: str, place: Callable[[int], str]
) -> Iterator[CheckResult]:
    """Each expectation gets the columns that it names, under their names in the source. `place` finds a row."""
    schema = rows.collect_schema()
    for name, arguments in (item for entry in declared for item in entry.items()):
        named = [arguments.get(key) for key in ("column", "column_A", "column_B")] + arguments.get("column_list", [])
        columns = [column for column in named if column]
        if stray := [column for column in columns if column not in schema]:
            raise UsageError(
                f'expectations: "{stray[0]}" is not among the declared columns. {suggest(stray[0], schema)}'
            )
        numeric = not columns or schema[columns[0]].is_numeric()
        frame = (rows.select(columns) if columns else rows).collect().to_pandas()
        (result,) = validate_frame(frame, [_expectation(name, arguments, numeric)])
        if not result.result and not result.success:
            cause = next(iter((result.exception_info or {}).values()), {})
            raise UsageError(f"expectations: {name} cannot be judged: {cause['exception_message'] if cause else ''}")
        indices = result.result.get("unexpected_index_list") or []
        if indices:
            where, found = (
                place(indices[0]),
                f"{len(indices):,} rows do not, the first with {result.result['unexpected_list'][0]!r}",
            )
        else:
            where, found = source, f"it is {str(result.result.get('observed_value'))[:100]}"
        explanation = f"{where}: {name} on {', '.join(columns) or 'the table'} must hold, and {found}."
        count = 0 if result.success else len(indices) or 1
        yield CheckResult(
            Check(name, ", ".join(columns) or None, count, None, 0, explanation, where), bool(result.success)
        )


def _expectation(name: str, arguments: dict[str, Any], numeric: bool) -> Expectation:
    """The project file gives every value as text, so numbers are restored where they are meant."""

    def typed(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [typed(key, item) for item in value]
        if isinstance(value, dict):
            return {inner: typed(inner, item) for inner, item in value.items()}
        if not isinstance(value, str) or key.startswith(("column", "regex")) or (key == "value_set" and not numeric):
            return value
        try:
            return int(value) if value.lstrip("-").isdecimal() else float(value)
        except ValueError:
            return {"true": True, "false": False}.get(value.lower(), value)

    known = list_registered_expectation_implementations()
    if name not in known:
        raise UsageError(f'expectations: Great Expectations has no "{name}". {suggest(name, known)}')
    try:
        return get_expectation_impl(name)(**typed("", arguments))
    except ValueError as error:
        raise UsageError(f"expectations: {name}: {' '.join(str(error).split())}") from None


def validate_frame(
    frame: pd.DataFrame, expectations: Sequence[Expectation], detail: Literal["BASIC", "COMPLETE"] = "COMPLETE"
) -> list[ExpectationValidationResult]:
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("adloom").add_dataframe_asset("frame")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
    return batch.validate(gx.ExpectationSuite("adloom", expectations), result_format=detail).results
