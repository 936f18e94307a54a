"""Great Expectations: the judge of the statistics that Polars computed, and of users' own expectations."""

import os

os.environ["GX_ANALYTICS_ENABLED"] = "false"  # read on import

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import great_expectations as gx
import pandas as pd
import polars as pl
from great_expectations.core import ExpectationValidationResult
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.expectations import Expectation, ExpectColumnPairValuesAToBeGreaterThanB
from great_expectations.expectations.registry import get_expectation_impl, list_registered_expectation_implementations

from ...infra import progress
from ...infra.errors import AdloomError, UsageError
from ...infra.settings import suggest
from ..settings import RESERVED_PREFIX
from ..sources.reading import SourceFile
from .checks import Check, CheckResult
from .comparable import flat, keys_of_lists
from .expectation_inputs import Arguments, Misfit, frames_to_try, restored, typed_alike, with_like_as_regex
from .row_conditions import selected_rows

Declared = Sequence[dict[str, dict[str, Any]]]  # each is {an expectation's name: its arguments}

_OF_THE_HEADER = ("expect_table_column", "expect_column_to_exist")  # how their names start
_OF_TWO_SOURCES = ("expect_query_results_to_match_comparison", "expect_table_row_count_to_equal_other_table")
_OF_A_QUERY = "unexpected_rows_expectation"
_LONGEST_VALUE = 100  # characters, in a message


@dataclass(frozen=True)
class _Failure:
    found: str  # what is so instead
    count: int = 1
    row: int | None = None  # the first unexpected one
    file: str | None = None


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
    declared: Declared, rows: pl.LazyFrame, source: str, place: Callable[[int], str], files: Sequence[SourceFile] = ()
) -> Iterator[CheckResult]:
    """Judge a user's expectations. `rows` has the declared columns, under their names in the source.

    `place` finds a row. Expectations of which columns exist are judged on `files`, or without any on `rows`.
    One that fails with a severity below critical is reported, and passes.
    """
    for name, arguments in (item for entry in declared for item in entry.items()):
        try:
            with warnings.catch_warnings(action="ignore"):  # of deprecated spellings that still work
                written = _expectation(name, _as_written(arguments))
                failure = _failure_of(written, name, arguments, rows, files)
        except AdloomError:
            raise
        except Exception as error:  # Great Expectations, pandas and Polars each have their own for wrong arguments
            raise UsageError(f"expectations: {name}: {' '.join(str(error).split())}") from error

        columns = ", ".join(_columns_named(name, arguments)) or None
        if failure is None:
            yield CheckResult(Check(name, columns, found=0, least=None, most=0, explanation="", place=source), True)
            continue
        where = (failure.file or source) if failure.row is None else place(failure.row)
        critical = written.severity == "critical"
        verb = "must" if critical else "should"
        explanation = f"{where}: {name} on {columns or 'the table'} {verb} hold, and {failure.found}."
        if not critical:
            progress.say(f"{written.severity.value.capitalize()}: {explanation}", style="yellow")
        check = Check(name, columns, failure.count, None, 0, explanation, place=where, unusual=not critical)
        yield CheckResult(check, passed=not critical)


def _as_written(arguments: Arguments) -> Arguments:
    """The arguments with their own types. The condition's syntax tells its parser, if none is named."""
    arguments = restored(arguments)
    if str(arguments.get("row_condition")).lstrip().startswith('col("'):
        arguments.setdefault("condition_parser", "great_expectations")
    return arguments


def _expectation(name: str, arguments: Arguments) -> Expectation:
    known = list_registered_expectation_implementations()
    if name not in known:
        raise UsageError(f'expectations: Great Expectations has no "{name}". {suggest(name, known)}')
    if name in _OF_TWO_SOURCES:
        raise ValueError(f"it compares two sources, and an expectation here sees only its own. Use {_OF_A_QUERY}.")
    return get_expectation_impl(name)(**arguments)


def _columns_named(name: str, arguments: Arguments) -> list[str]:
    if name.startswith("expect_table"):
        return []
    single = [arguments[key] for key in ("column", "column_A", "column_B") if key in arguments]
    return [*single, *arguments.get("column_list", ())]


def _failure_of(
    written: Expectation, name: str, arguments: Arguments, rows: pl.LazyFrame, files: Sequence[SourceFile]
) -> _Failure | None:
    if name == _OF_A_QUERY:
        return _failure_of_query(arguments["unexpected_rows_query"], rows)
    settled = ("row_condition", "condition_parser", "result_format", "catch_exceptions")  # here, not by the library
    arguments = {key: value for key, value in restored(arguments).items() if key not in settled}
    if name.startswith(_OF_THE_HEADER):
        return _failure_of_headers(name, arguments, rows, files)

    row_numbers, columns = _values_to_judge(_columns_named(name, arguments), written, rows)
    name, arguments = with_like_as_regex(name, arguments)
    try:
        arguments, columns = typed_alike(name, arguments, columns)
    except Misfit as misfit:
        return _Failure(f"{misfit.value!r} is not {misfit.expected}", row=row_numbers[misfit.position])
    results = [_result(name, arguments, frame) for frame in frames_to_try(name, columns, len(row_numbers))]
    if any(result.success for result in results):
        return None
    return _described(results[0].result, row_numbers, mostly=arguments.get("mostly"))


def _values_to_judge(names: list[str], written: Expectation, rows: pl.LazyFrame) -> tuple[pl.Series, list[pl.Series]]:
    """The numbers of the rows that the condition selects, and their columns. A list alone is judged key by key."""
    schema = rows.collect_schema()
    if stray := [name for name in names if name not in schema]:
        raise UsageError(f'expectations: "{stray[0]}" is not among the declared columns. {suggest(stray[0], schema)}')
    row = f"{RESERVED_PREFIX}row_number"
    frame = rows.with_row_index(row).select(row, *dict.fromkeys(names)).collect()
    if (condition := getattr(written, "row_condition", None)) is not None:
        frame = frame.filter(selected_rows(condition, rows))
    if len(names) == 1 and isinstance(schema[names[0]], pl.List):
        frame = frame.with_columns(keys_of_lists(frame[names[0]])).explode(names[0], empty_as_null=True)
    return frame[row], [flat(frame[name]) for name in names]


def _failure_of_headers(
    name: str, arguments: Arguments, rows: pl.LazyFrame, files: Sequence[SourceFile]
) -> _Failure | None:
    first_with = {tuple(file.column_names()): str(file.path) for file in reversed(files)}
    for header, file in (first_with or {tuple(rows.collect_schema()): None}).items():
        if not _result(name, arguments, pd.DataFrame(columns=pd.Index(header))).success:
            return _Failure(f"the columns are {_shortened(', '.join(header))}", file=file)
    return None


def _failure_of_query(query: str, rows: pl.LazyFrame) -> _Failure | None:
    """Great Expectations runs queries only on SQL engines and Spark, so Polars runs this one."""
    unexpected = pl.SQLContext(batch=rows).execute(query.replace("{batch}", "batch")).collect()
    if unexpected.is_empty():
        return None
    first = _shortened(unexpected.row(0, named=True))
    return _Failure(f"its query finds {len(unexpected):,} rows, the first being {first}", count=len(unexpected))


def _result(name: str, arguments: Arguments, frame: pd.DataFrame) -> ExpectationValidationResult:
    (result,) = validate_frame(frame, [_expectation(name, arguments)])
    if not result.result and not result.success:
        details = result.exception_info or {}
        causes = [details] if "exception_message" in details else details.values()  # or one for each of its metrics
        for cause in causes:
            if cause["exception_message"]:
                raise ValueError(f"it cannot be judged: {cause['exception_message']}")
    return result


def _described(result: dict[str, Any], row_numbers: pl.Series, mostly: float | None) -> _Failure:
    if positions := result.get("unexpected_index_list"):
        count = result["unexpected_count"]
        found = f"{count:,} rows do not, the first with {_shortened(repr(result['unexpected_list'][0]))}"
        if mostly is not None:
            found += f". That is more than the {100 * (1 - mostly):.4g}% that `mostly` allows"
        return _Failure(found, count=count, row=row_numbers[positions[0]])
    if result.get("observed_value") is not None:
        return _Failure(f"it is {_shortened(result['observed_value'])}")
    if unexpected := result.get("partial_unexpected_list"):
        return _Failure(f"it has {_shortened(unexpected)}")
    if missing := result.get("partial_missing_list"):
        return _Failure(f"it lacks {_shortened(missing)}")
    return _Failure("it does not")


def _shortened(value: object) -> str:
    text = str(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def validate_frame(
    frame: pd.DataFrame, expectations: Sequence[Expectation], detail: Literal["BASIC", "COMPLETE"] = "COMPLETE"
) -> list[ExpectationValidationResult]:
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("adloom").add_dataframe_asset("frame")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
    return batch.validate(gx.ExpectationSuite("adloom", expectations), result_format=detail).results
