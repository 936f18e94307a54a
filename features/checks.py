"""What must hold for data to be used, as bounds on the statistics of its profile."""

from collections.abc import Iterator
from dataclasses import dataclass

from .sources.columns import LABEL
from .sources.snapshot import Profile


@dataclass(frozen=True)
class Check:
    source: str
    check: str
    column: str | None
    found: float
    least: float | None
    most: float | None
    explanation: str  # shown if it fails


@dataclass(frozen=True)
class CheckResult:
    check: Check
    passed: bool


def source_checks(profile: Profile) -> Iterator[Check]:
    source = profile.name
    for column in profile.columns:
        example = profile.examples.get(column.target, "")
        yield Check(source, "files without the column", column.name, profile.absent[column.target], None, 0, example)
    if any(profile.absent[column.target] for column in profile.columns):
        return  # those files were not read, so the other counts would mislead
    yield Check(source, "rows", None, profile.rows, 1, None, f"{source}: a header, but no rows.")
    for column in profile.columns if profile.rows else ():
        name, count = column.name, profile.misfits[column.target]
        example = f"{profile.examples.get(column.target)} ({count:,} of {profile.rows:,} rows)"
        yield Check(source, "values of the wrong type", name, count, None, 0, example)
        if not count:
            empty = f'{source}: column "{name}" is empty in all {profile.rows:,} rows. Restore it, or stop using it.'
            yield Check(source, "filled values", name, profile.filled[column.target], 1, None, empty)


def class_checks(profile: Profile, label: str) -> Iterator[Check]:
    """For click labels."""
    if profile.rows and not profile.misfits[LABEL]:
        for kind, count in (("positive", profile.positives), ("negative", profile.rows - profile.positives)):
            explanation = f'{profile.name}: column "{label}" has no {kind} row. A model needs both classes.'
            yield Check(profile.name, f"{kind} rows", label, count, 1, None, explanation)


def refusal(results: list[CheckResult]) -> str | None:
    """Why the data is refused, a line per failed check, or None if it is not."""
    lines = list(dict.fromkeys(result.check.explanation for result in results if not result.passed))
    more = [f"... and {len(lines) - 10} more failed checks."] if len(lines) > 10 else []
    return "\n".join(lines[:10] + more) or None
