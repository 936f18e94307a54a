"""Saves the data checks as Great Expectations suites with their results, for users to open with the stock library.

The state folder's `gx` is a file context. Each model and each view has one suite in it, named as in the project
file: `models.ctr`, `features.user_profile`. A suite runs on a batch of one row, which has a column for each statistic.
"""

import csv
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import msgspec

from ...infra.storage import staged
from ...infra.workspace import Workspace
from .checks import Check, CheckResult

KEPT_RESULTS = 5  # of each suite
_RUN_TIME_FORMAT = "%Y%m%dT%H%M%S.%fZ"  # how Great Expectations names the folder of a result

Json = dict[str, Any]


def save_suite(
    workspace: Workspace, section: Literal["models", "features"], name: str, results: Sequence[CheckResult], run: str
) -> None:
    """Replace the suite of a model or a view with these checks, and add their results under the run's name.

    The files are written as plain JSON, because the library's own objects take about a quarter of a millisecond to
    serialize each expectation, and a wide source has thousands. `tests/features/test_suites.py` holds the files to
    what the library itself gives.
    """
    suite = f"{section}.{name}"
    now = datetime.now(UTC)
    titled = dict(zip(_titles([result.check for result in results]), results, strict=True))
    expectations = [_expectation(title, result) for title, result in titled.items()]
    meta = {"great_expectations_version": version("great_expectations")}

    context = workspace.state / "gx"
    results_folder = context / "uncommitted" / "validations" / section / name
    # Drafts lie outside the context, which would take one that a killed process left behind for a suite.
    with workspace.lock("gx"), tempfile.TemporaryDirectory(dir=workspace.folder("scratch")) as scratch:
        _ensure_context(context)
        draft = Path(scratch) / "draft"

        _write_statistics(draft, titled)
        _move(draft, context / "uncommitted" / "statistics" / f"{suite}.csv")

        draft.write_bytes(msgspec.json.encode({"name": suite, "expectations": expectations, "meta": meta}))
        _move(draft, context / "expectations" / section / f"{name}.json")

        run_meta = meta | {"run_id": {"run_name": run, "run_time": now.isoformat()}}
        draft.write_bytes(msgspec.json.encode(_suite_result(suite, expectations, results, run_meta)))
        _move(draft, results_folder / run / now.strftime(_RUN_TIME_FORMAT) / "statistics.json")
        _remove_old_results(results_folder)


def _titles(checks: Sequence[Check]) -> list[str]:
    """Name each check, as in "bid: share missing (data/impressions, 2026-01-11)". No two names are the same."""
    titles = []
    uses = Counter[str]()
    for check in checks:
        title = f"{check.column}: {check.check}" if check.column else check.check
        if check.place:
            title += f" ({check.place})"
        uses[title] += 1
        titles.append(title if uses[title] == 1 else f"{title} #{uses[title]}")
    return titles


def _expectation(title: str, result: CheckResult) -> Json:
    """Express a check as an expectation. The mean of a single row is its value, which results show as observed."""
    check = result.check
    is_warning = result.passed and not _is_within_bounds(check)  # a user's expectation that is not critical
    return {
        "type": "expect_column_mean_to_be_between",
        "kwargs": {"column": title, "min_value": check.least, "max_value": check.most},
        "severity": "warning" if is_warning else "critical",
        "notes": None if result.passed else check.explanation,
        "meta": {"check": check.check, "column": check.column, "place": check.place},
    }


def _suite_result(suite: str, expectations: Sequence[Json], results: Sequence[CheckResult], meta: Json) -> Json:
    outcomes = [
        {
            "expectation_config": expectation,
            "success": result.passed and _is_within_bounds(result.check),
            "result": {"observed_value": result.check.found},
        }
        for expectation, result in zip(expectations, results, strict=True)
    ]
    successes = sum(outcome["success"] for outcome in outcomes)
    return {
        "suite_name": suite,
        "success": successes == len(outcomes),
        "results": outcomes,
        "statistics": {
            "evaluated_expectations": len(outcomes),
            "successful_expectations": successes,
            "unsuccessful_expectations": len(outcomes) - successes,
            "success_percent": successes / len(outcomes) * 100 if outcomes else None,
        },
        "meta": meta | {"active_batch_definition": {"data_asset_name": "statistics"}},
    }


def _is_within_bounds(check: Check) -> bool:
    is_high_enough = check.least is None or check.least <= check.found
    is_low_enough = check.most is None or check.found <= check.most
    return is_high_enough and is_low_enough


def _write_statistics(path: Path, titled: dict[str, CheckResult]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(titled), [result.check.found for result in titled.values()]])


def _ensure_context(folder: Path) -> None:
    if not folder.exists():
        from .gx_engine import create_file_context

        with staged(folder) as draft:
            create_file_context(draft)


def _move(draft: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft.replace(target)


def _remove_old_results(folder: Path) -> None:
    """Keep the newest of a suite's results, which lie in `folder/RUN/TIME`."""
    oldest_first = sorted((path for path in folder.glob("*/*") if path.is_dir()), key=lambda path: path.name)
    for result in oldest_first[:-KEPT_RESULTS]:
        shutil.rmtree(result)
        if not any(result.parent.iterdir()):
            result.parent.rmdir()
