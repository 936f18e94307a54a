"""A check is a statistic with its bounds. These are the ones about structure, which no one can waive."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..sources.snapshot import SnapshotSummary

SHOWN = 10


@dataclass(frozen=True)
class Check:
    check: str
    column: str | None
    found: float
    least: float | None
    most: float | None
    explanation: str  # shown if it fails
    place: str = ""  # the first bad line, or the slice
    subject: str | None = None  # whose baseline it comes from, if it is one that `adloom accept` can waive
    unusual: bool = False  # outside what the past showed, if not by enough to fail


@dataclass(frozen=True)
class CheckResult:
    check: Check
    passed: bool


def source_checks(profile: SnapshotSummary) -> Iterator[Check]:
    source = profile.name
    for column in profile.columns:
        place, example = profile.examples.get(column.target, ("", ""))
        yield Check("files without it", column.name, profile.absent[column.target], None, 0, example, place)
    if any(profile.absent[column.target] for column in profile.columns):
        return  # those files were not read, so the other counts would mislead
    left_out = f" once {profile.left_out:,} are left out by its window, exclude or label_delay" * bool(profile.left_out)
    yield Check("rows", None, profile.rows, 1, None, f"{source}: no rows{left_out}.", source)
    for column in profile.columns if profile.rows else ():
        name, count = column.name, profile.misfits[column.target]
        place, example = profile.examples.get(column.target, ("", ""))
        yield Check("wrong values", name, count, None, 0, f"{example} ({count:,} of {profile.rows:,} rows)", place)
        if not count:
            empty = f'{source}: column "{name}" is empty in all {profile.rows:,} rows. Restore it, or stop using it.'
            yield Check("filled values", name, profile.filled[column.target], 1, None, empty, source)


def class_checks(source: str, label: str, rows: int, positives: int) -> Iterator[Check]:
    for kind, count in (("positive", positives), ("negative", rows - positives)):
        explanation = f'{source}: "{label}" has no {kind} row. A model needs both classes.'
        yield Check(f"{kind} rows", label, count, 1, None, explanation, source)


def refusal(results: Sequence[CheckResult]) -> str | None:
    """Why the data is refused, a line per failed check, or None if it is not."""
    lines = list(dict.fromkeys(result.check.explanation for result in results if not result.passed))
    more = [f"... and {len(lines) - SHOWN} more failed checks."] if len(lines) > SHOWN else []
    return "\n".join(lines[:SHOWN] + more) or None


def table_of(results: Sequence[CheckResult]) -> list[list[str]]:
    """The failed checks and then the unusual ones, under a header. Empty if there are none."""
    notable = sorted((r for r in results if not r.passed or r.check.unusual), key=lambda result: result.passed)
    rows = [
        [_standing(r), c.check, c.column or "", bounds(c.least, c.most), amount(c.found), c.place]
        for r in notable[:SHOWN]
        if (c := r.check)
    ]
    return [["", "check", "column", "expected", "found", "where"], *rows] if rows else []


def _standing(result: CheckResult) -> str:
    if not result.passed:
        return "FAILED"
    return "warning" if "expect" in result.check.check else "drift"


def bounds(least: float | None, most: float | None) -> str:
    if least is None:
        return f"at most {amount(most or 0)}"
    return f"at least {amount(least)}" if most is None else f"{amount(least)} to {amount(most)}"


def amount(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"
