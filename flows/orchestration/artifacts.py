"""A run's data checks and verdict, as artifacts in Prefect's UI. They are tables, in which users' text stays text."""

import logging
from typing import TYPE_CHECKING

from prefect.artifacts import create_table_artifact

from ...features.validation.checks import amount, bounds

if TYPE_CHECKING:
    from ..steps.run import Run

MOST_ROWS = 500


def attach_reports(run: Run) -> None:
    """Prefect's record is for display, so a failure here changes nothing."""
    try:
        stored, name = run.model.registry.run(run.record.id), run.model.name.lower().replace("_", "-")
        if stored.checks:
            rows = [
                {
                    "result": "passed" if check["passed"] else "FAILED",
                    **{key: check[key] or "" for key in ("check", "column", "place")},
                    "expected": bounds(check["least"], check["most"]),
                    "found": amount(check["found"]),
                }
                for check in sorted(stored.checks, key=lambda check: check["passed"])[:MOST_ROWS]
            ]
            create_table_artifact(rows, f"{name}-data-checks", f"The data checks of run {stored.id}.")
        if verdict := stored.verdict:
            rows = [{"check": "verdict", "result": verdict["outcome"], "finding": " ".join(verdict["reasons"])}]
            rows += [
                {"check": own["check"], "result": "passed" if own["passed"] else "FAILED", "finding": own["message"]}
                for own in verdict["findings"]
            ]
            create_table_artifact(rows, f"{name}-gate", f"The gate's verdict in run {stored.id}.")
    except Exception:
        logging.getLogger(__name__).exception("The run's reports are not in Prefect.")
