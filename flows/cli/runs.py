"""Runs something for each model, and reports every outcome even if one of them fails."""

from collections.abc import Callable
from dataclasses import asdict

from ...infra import progress
from ...infra.errors import AdloomError, UsageError
from ...infra.registry import Registry, RunReport
from ...infra.registry.precedence import asked_for_now
from ...infra.registry.records import EXIT_STATUS
from ..project.settings import Project
from ..reports import describe
from .terminal import terminal

# Done, a kept champion, refused data, a fault. With several models, the command exits with the last that occurs.
_STATUSES_BY_SEVERITY = [0, 3, 4, 1]


def for_each_model(project: Project, only: str | None, action: Callable[[str], RunReport]) -> int:
    """Run an action on one model or on all, print each report, and give the exit status."""
    names = project.model_names(only)
    if not names:
        raise UsageError(f"{project.workspace.file} has no model. Add one with `adloom init FILE --label COLUMN`.")
    reports = []
    with asked_for_now(Registry(project.workspace).engine):
        for name in names:
            progress.say(name, "bold")
            report = _report_of(name, action)
            reports.append(report)
            if terminal.json:  # stdout is kept for the one object
                progress.say(describe(report))
            else:
                terminal.result(describe(report))
    if terminal.json:
        terminal.result("", {"runs": [asdict(report) for report in reports]})
    return max((EXIT_STATUS[report.outcome] for report in reports), key=_STATUSES_BY_SEVERITY.index)


def _report_of(name: str, action: Callable[[str], RunReport]) -> RunReport:
    """Turn an expected failure into a report, so that the other models still run."""
    try:
        return action(name)
    except UsageError:
        raise
    except AdloomError as error:
        return RunReport(name, None, "failed", str(error).splitlines())
