"""Runs a user's expectations, and turns each outcome into a check."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd
import polars as pl

from ....infra import progress
from ....infra.errors import AdloomError, UsageError
from ....infra.settings import suggest
from ...settings import RESERVED_PREFIX
from ...sources.reading import SourceFile
from ..checks import Check, CheckResult
from ..gx_engine import expectation_class, expectation_names, row_condition_query, validate_frame
from .arguments import Arguments, UnconvertibleValue, frames_to_try, restore_types, typed_alike, with_like_as_regex
from .comparable import keys_of_lists, lists_as_text
from .row_conditions import selected_rows

if TYPE_CHECKING:
    from great_expectations.core import ExpectationValidationResult
    from great_expectations.expectations import Expectation

Declared = Sequence[dict[str, Arguments]]  # each entry is {an expectation's name: its arguments}

_HEADER_PREFIXES = ("expect_table_column", "expect_column_to_exist")  # of expectations about which columns exist
_NEED_TWO_SOURCES = ("expect_query_results_to_match_comparison", "expect_table_row_count_to_equal_other_table")
_QUERY_EXPECTATION = "unexpected_rows_expectation"
_NOT_PASSED_ON = ("row_condition", "condition_parser", "result_format", "catch_exceptions")  # adloom handles these
_ROW_NUMBER = RESERVED_PREFIX + "row_number"
_MAX_QUOTED = 100  # characters of a value, in a message


@dataclass(frozen=True)
class _Failure:
    observed: str  # what is so instead, as the end of a sentence
    count: int = 1
    row: int | None = None  # the first unexpected one
    file: str | None = None


def judge_rows(
    declared: Declared, rows: pl.LazyFrame, source: str, place: Callable[[int], str], files: Sequence[SourceFile] = ()
) -> Iterator[CheckResult]:
    """Judge a user's expectations. One that fails with a severity below critical is reported, and passes.

    `rows` has the declared columns, under their names in the source, and `place` gives a row's file and line.
    Expectations of which columns exist are judged on `files`, or without any on `rows`.
    """
    for name, arguments in (item for entry in declared for item in entry.items()):
        try:
            with warnings.catch_warnings(action="ignore"):  # of deprecated spellings that still work
                expectation = _as_declared(name, arguments)
                failure = _find_failure(expectation, name, arguments, rows, files)
        except AdloomError:
            raise
        except Exception as error:  # Great Expectations, pandas and Polars each have their own for wrong arguments
            raise UsageError(f"expectations: {name}: {' '.join(str(error).split())}") from error

        columns = ", ".join(_columns_named(name, arguments)) or None
        if failure is None:
            check = Check(name, columns, found=0, least=None, most=0, explanation="", place=source)
            yield CheckResult(check, passed=True)
            continue

        where = (failure.file or source) if failure.row is None else place(failure.row)
        is_warning = expectation.severity != "critical"
        verb = "should" if is_warning else "must"
        explanation = f"{where}: {name} on {columns or 'the table'} {verb} hold, and {failure.observed}."
        if is_warning:
            progress.say(f"{expectation.severity.value.capitalize()}: {explanation}", style="yellow")
        check = Check(
            name,
            columns,
            found=failure.count,
            least=None,
            most=0,
            explanation=explanation,
            place=where,
            unusual=is_warning,
        )
        yield CheckResult(check, passed=is_warning)


def _as_declared(name: str, arguments: Arguments) -> Expectation:
    """Build an expectation from the project file's text. A condition's syntax tells its parser, if none is named."""
    arguments = restore_types(arguments)
    if str(arguments.get("row_condition")).lstrip().startswith('col("'):
        arguments.setdefault("condition_parser", "great_expectations")
    return _build(name, arguments)


def _build(name: str, arguments: Arguments) -> Expectation:
    known = expectation_names()
    if name not in known:
        raise UsageError(f'expectations: Great Expectations has no "{name}". {suggest(name, known)}')
    if name in _NEED_TWO_SOURCES:
        raise ValueError(
            f"it compares two sources, and an expectation here sees only its own. Use {_QUERY_EXPECTATION}."
        )
    return expectation_class(name)(**arguments)


def _columns_named(name: str, arguments: Arguments) -> list[str]:
    if name.startswith("expect_table"):
        return []
    single = [arguments[key] for key in ("column", "column_A", "column_B") if key in arguments]
    return [*single, *arguments.get("column_list", ())]


def _find_failure(
    expectation: Expectation, name: str, arguments: Arguments, rows: pl.LazyFrame, files: Sequence[SourceFile]
) -> _Failure | None:
    """Say how the rows fail an expectation, or give None if it holds."""
    if name == _QUERY_EXPECTATION:
        return _failure_of_query(arguments["unexpected_rows_query"], rows)
    arguments = {key: value for key, value in restore_types(arguments).items() if key not in _NOT_PASSED_ON}
    if name.startswith(_HEADER_PREFIXES):
        return _failure_of_headers(name, arguments, rows, files)

    row_numbers, columns = _values_to_judge(rows, _columns_named(name, arguments), row_condition_query(expectation))
    name, arguments = with_like_as_regex(name, arguments)
    try:
        arguments, columns = typed_alike(name, arguments, columns)
    except UnconvertibleValue as error:
        return _Failure(f"{error.value!r} is not {error.expected}", row=row_numbers[error.position])
    results = [_run(name, arguments, frame) for frame in frames_to_try(name, columns, len(row_numbers))]
    if any(result.success for result in results):
        return None
    return _describe(results[0].result, row_numbers, mostly=arguments.get("mostly"))


def _values_to_judge(rows: pl.LazyFrame, names: list[str], condition: str | None) -> tuple[pl.Series, list[pl.Series]]:
    """Give the numbers of the rows that the condition selects, and their columns. A list alone is judged key by key."""
    schema = rows.collect_schema()
    for name in names:
        if name not in schema:
            raise UsageError(f'expectations: "{name}" is not among the declared columns. {suggest(name, schema)}')
    frame = rows.with_row_index(_ROW_NUMBER).select(_ROW_NUMBER, *dict.fromkeys(names)).collect()
    if condition is not None:
        frame = frame.filter(selected_rows(condition, rows))
    if len(names) == 1 and isinstance(schema[names[0]], pl.List):
        frame = frame.with_columns(keys_of_lists(frame[names[0]])).explode(names[0], empty_as_null=True)
    return frame[_ROW_NUMBER], [lists_as_text(frame[name]) for name in names]


def _failure_of_headers(
    name: str, arguments: Arguments, rows: pl.LazyFrame, files: Sequence[SourceFile]
) -> _Failure | None:
    """Judge each distinct header once, and name the first file that has a failing one."""
    first_file_by_header: dict[tuple[str, ...], str | None] = {
        tuple(file.column_names()): str(file.path) for file in reversed(files)
    }
    if not files:
        first_file_by_header[tuple(rows.collect_schema())] = None
    for header, file in first_file_by_header.items():
        if not _run(name, arguments, pd.DataFrame(columns=pd.Index(header))).success:
            return _Failure(f"the columns are {_shortened(', '.join(header))}", file=file)
    return None


def _failure_of_query(query: str, rows: pl.LazyFrame) -> _Failure | None:
    """Run a query with Polars, because Great Expectations runs queries only on SQL engines and Spark."""
    unexpected = pl.SQLContext(batch=rows).execute(query.replace("{batch}", "batch")).collect()
    if unexpected.is_empty():
        return None
    first = _shortened(unexpected.row(0, named=True))
    return _Failure(f"its query finds {len(unexpected):,} rows, the first being {first}", count=len(unexpected))


def _run(name: str, arguments: Arguments, frame: pd.DataFrame) -> ExpectationValidationResult:
    """Run one expectation. Great Expectations reports its own errors as failures, so those are raised here."""
    (result,) = validate_frame(frame, [_build(name, arguments)])
    if not result.result and not result.success:
        details = result.exception_info or {}
        causes = [details] if "exception_message" in details else details.values()  # or one for each of its metrics
        for cause in causes:
            if cause["exception_message"]:
                raise ValueError(f"it cannot be judged: {cause['exception_message']}")
    return result


def _describe(result: dict[str, Any], row_numbers: pl.Series, mostly: float | None) -> _Failure:
    """Put a failed result into words. Each family of expectations fills other keys of it."""
    if positions := result.get("unexpected_index_list"):
        count = result["unexpected_count"]
        observed = f"{count:,} rows do not, the first with {_shortened(repr(result['unexpected_list'][0]))}"
        if mostly is not None:
            observed += f". That is more than the {100 * (1 - mostly):.4g}% that `mostly` allows"
        return _Failure(observed, count=count, row=row_numbers[positions[0]])
    if result.get("observed_value") is not None:
        return _Failure(f"it is {_shortened(result['observed_value'])}")
    if unexpected := result.get("partial_unexpected_list"):
        return _Failure(f"it has {_shortened(unexpected)}")
    if missing := result.get("partial_missing_list"):
        return _Failure(f"it lacks {_shortened(missing)}")
    return _Failure("it does not")


def _shortened(value: object) -> str:
    text = str(value)
    return text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}..."
