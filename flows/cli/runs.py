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


def for_each_model(project: Project, only: str | None, action: Callable[[str], RunReport]) -> int:
    """Gives the exit status: that of a fault, else of refused data, else of a kept champion."""
    names, reports = project.model_names(only), []
    if not names:
        raise UsageError(f"{project.workspace.file} has no model. Add one with `adloom init FILE --label COLUMN`.")
    with asked_for_now(Registry(project.workspace).engine):
        for name in names:
            progress.say(name, "bold")
            reports.append(_report_of(name, action))
            if terminal.json:
                progress.say(describe(reports[-1]))
            terminal.result(describe(reports[-1]))
    if terminal.json:
        terminal.result("", {"runs": [asdict(report) for report in reports]})
    return max((EXIT_STATUS[report.outcome] for report in reports), key=[0, 3, 4, 1].index)


def _report_of(name: str, action: Callable[[str], RunReport]) -> RunReport:
    try:
        return action(name)
    except UsageError:
        raise
    except AdloomError as error:
        return RunReport(name, None, "failed", str(error).splitlines())
