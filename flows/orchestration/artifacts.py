"""A run's data checks and verdict, as artifacts in Prefect's UI. They are tables, in which users' text stays text."""

import logging
from typing import TYPE_CHECKING

from prefect.artifacts import create_table_artifact

from ...features.validation.checks import amount, bounds
from ...infra.registry.run_details import CheckRecord, VerdictRecord

if TYPE_CHECKING:
    from ..steps.run import Run

MOST_ROWS = 500


def attach_reports(run: Run) -> None:
    """Add the artifacts to the current flow run. They are only for display, so a failure here changes nothing."""
    try:
        stored = run.model.registry.run(run.record.id)
        prefix = run.model.name.lower().replace("_", "-")  # Prefect's keys allow no capitals or underscores
        if stored.checks:
            rows = _check_rows(stored.checks)
            create_table_artifact(rows, key=f"{prefix}-data-checks", description=f"The data checks of run {stored.id}.")
        if stored.verdict:
            rows = _verdict_rows(stored.verdict)
            create_table_artifact(rows, key=f"{prefix}-gate", description=f"The gate's verdict in run {stored.id}.")
    except Exception:
        logging.getLogger(__name__).exception("The run's reports are not in Prefect.")


def _check_rows(checks: list[CheckRecord]) -> list[dict[str, str]]:
    failed_first = sorted(checks, key=lambda check: check.passed)
    return [
        {
            "result": _result(check.passed),
            "check": check.check,
            "column": check.column or "",
            "place": check.place,
            "expected": bounds(check.least, check.most),
            "found": amount(check.found),
        }
        for check in failed_first[:MOST_ROWS]
    ]


def _verdict_rows(verdict: VerdictRecord) -> list[dict[str, str]]:
    rows = [{"check": "verdict", "result": verdict.outcome, "finding": " ".join(verdict.reasons)}]
    for finding in verdict.findings:
        rows.append({"check": finding.check, "result": _result(finding.passed), "finding": finding.message})
    return rows


def _result(passed: bool) -> str:
    return "passed" if passed else "FAILED"
