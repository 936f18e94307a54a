"""An open run: it holds its model's lock and a scratch folder, and always ends with a recorded outcome."""

import shutil
from collections.abc import Callable
from dataclasses import replace

from ...infra.errors import AdloomError, DataRefused
from ...infra.registry import Registry, RunReport
from ...infra.registry.registry import INTERRUPTED
from ..project.settings import Project


class OpenRun:
    """A plain class, because Prefect would take a dataclass apart to look for its own objects."""

    def __init__(self, project: Project, name: str) -> None:
        self.project, self.name, self.workspace = project, name, project.workspace
        self.settings, self.views = project.settings.models[name], project.views_of(name)
        self.table = self.settings.table
        self.registry = Registry(project.workspace)
        self.folder = project.workspace.folder("scratch") / f"run-{name}"
        self.id: int | None = None  # None for a check that is not recorded
        self.version: int | None = None

    def record(self, **columns: object) -> None:
        if self.id:
            self.registry.update_run(self.id, **columns)


def run_lock(name: str) -> str:
    return f"run-{name}"


def conduct(project: Project, name: str, steps: Callable[[OpenRun], RunReport]) -> RunReport:
    """Refused data is an outcome. Other failures are recorded, and raised."""
    busy = f'Another run of "{name}" is in progress. `adloom status {name}` shows how it ends.'
    with project.workspace.lock(run_lock(name), busy=busy):
        run = OpenRun(project, name)
        run.id = run.registry.start_run(name)
        shutil.rmtree(run.folder, ignore_errors=True)  # what a killed run has left
        report = RunReport(name, None, "failed", [INTERRUPTED])
        try:
            report = steps(run)
        except DataRefused as error:
            champion = run.registry.aliases_of(name).champion
            kept = f"; version {champion} is still the champion" if champion else ""
            report = RunReport(name, None, "refused", [*str(error).splitlines(), f"Nothing was trained{kept}."])
        except Exception as error:
            reason = str(error) if isinstance(error, AdloomError) else f"{type(error).__name__}: {error}"
            report = RunReport(name, None, "failed", reason.splitlines())
            raise
        finally:
            run.registry.end_run(run.id, replace(report, version=report.version or run.version))
            shutil.rmtree(run.folder, ignore_errors=True)
    return report
