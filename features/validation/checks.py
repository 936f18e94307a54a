"""What a check is, the checks of a source's structure, and how results are put into words.

Every check is a statistic with its bounds. Polars computes it, and `expectations.judge` says whether it holds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..sources.snapshot import SnapshotSummary

MAX_SHOWN = 10  # checks, in a refusal or on the terminal


@dataclass(frozen=True)
class Check:
    """A statistic of the data, which must lie between two bounds. The registry stores these fields by name."""

    check: str  # the statistic's name, such as "share missing"
    column: str | None  # what it is about: a column, or else a span of time or a view
    found: float
    least: float | None  # both bounds are inclusive, and None is no bound
    most: float | None
    explanation: str  # what the user reads if it fails
    place: str = ""  # the source, its slice, or its first bad line
    subject: str | None = None  # the record in which `adloom accept` can waive it. Without one, nobody can.
    unusual: bool = False  # whether it is outside what the past showed, if not by enough to fail


@dataclass(frozen=True)
class CheckResult:
    check: Check
    passed: bool


def source_checks(summary: SnapshotSummary) -> Iterator[Check]:
    """Make the checks of structure: there are rows, and every file has every column, filled with values of its type."""
    source = summary.name
    for column in summary.columns:
        place, example = summary.examples.get(column.target, (source, ""))
        yield _none_of("files without it", column.name, summary.absent[column.target], example, place)
    if any(summary.absent[column.target] for column in summary.columns):
        return  # those files were not read, so the other counts would mislead

    no_rows = f"{source}: no rows"
    if summary.left_out:
        no_rows += f" once {summary.left_out:,} are left out by its window, exclude or label_delay"
    yield _some_of("rows", None, summary.rows, f"{no_rows}.", source)
    if not summary.rows:
        return

    for column in summary.columns:
        wrong = summary.misfits[column.target]
        place, example = summary.examples.get(column.target, (source, ""))
        yield _none_of("wrong values", column.name, wrong, f"{example} ({wrong:,} of {summary.rows:,} rows)", place)
        if not wrong:
            is_empty = (
                f'{source}: column "{column.name}" is empty in all {summary.rows:,} rows. Restore it, or stop using it.'
            )
            yield _some_of("filled values", column.name, summary.filled[column.target], is_empty, source)


def class_checks(source: str, label: str, rows: int, positives: int) -> Iterator[Check]:
    """Make the checks that a binary label has rows of both classes."""
    for kind, count in (("positive", positives), ("negative", rows - positives)):
        explanation = f'{source}: "{label}" has no {kind} row. A model needs both classes.'
        yield _some_of(f"{kind} rows", label, count, explanation, source)


def refusal(results: Sequence[CheckResult]) -> str | None:
    """Say why the data is refused, with a line for each failed check, or give None if none has failed."""
    explanations = list(dict.fromkeys(result.check.explanation for result in results if not result.passed))
    lines = explanations[:MAX_SHOWN]
    if len(explanations) > MAX_SHOWN:
        lines.append(f"... and {len(explanations) - MAX_SHOWN} more failed checks.")
    return "\n".join(lines) or None


def notable_check_lines(results: Sequence[CheckResult]) -> list[list[str]]:
    """Lay out the failed checks and then the unusual ones, under a header. Give no lines if there are none."""
    failed = [result for result in results if not result.passed]
    unusual = [result for result in results if result.passed and result.check.unusual]
    if not failed and not unusual:
        return []
    lines = [["", "check", "column", "expected", "found", "where"]]
    for result in [*failed, *unusual][:MAX_SHOWN]:
        check = result.check
        expected = bounds(check.least, check.most)
        lines.append([_status(result), check.check, check.column or "", expected, amount(check.found), check.place])
    return lines


def bounds(least: float | None, most: float | None) -> str:
    """Put a check's bounds into words.

    >>> bounds(None, 0), bounds(1, None), bounds(0.25, 1200)
    ('at most 0', 'at least 1', '0.25 to 1,200')
    """
    if least is None:
        return f"at most {amount(most or 0)}"
    if most is None:
        return f"at least {amount(least)}"
    return f"{amount(least)} to {amount(most)}"


def amount(value: float) -> str:
    """Write a number for people: whole from 100 on, and otherwise with three significant digits."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def _none_of(name: str, column: str | None, count: int, explanation: str, place: str) -> Check:
    return Check(name, column, found=count, least=None, most=0, explanation=explanation, place=place)


def _some_of(name: str, column: str | None, count: int, explanation: str, place: str) -> Check:
    return Check(name, column, found=count, least=1, most=None, explanation=explanation, place=place)


def _status(result: CheckResult) -> str:
    if not result.passed:
        return "FAILED"
    is_users_expectation = "expect" in result.check.check
    return "warning" if is_users_expectation else "drift"
