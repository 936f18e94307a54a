"""An open run: it holds its model's lock and a scratch folder, and always ends with a recorded outcome."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...features.sources.places.reads import read_once
from ...features.store.pinning import PinnedViews
from ...infra import progress
from ...infra.errors import AdloomError, DataRefused, Unreachable
from ...infra.failures import explained
from ...infra.interrupts import interruptible
from ...infra.registry import Registry, RunReport
from ...infra.registry.locks import run_lock
from ...infra.registry.registry import INTERRUPTED
from ..monitoring.alerting import announce_run
from ..project.settings import Project
from .retention import tidy_model, work_key


class OpenRun:
    """A plain class, because Prefect would take a dataclass apart to look for its own objects."""

    def __init__(self, project: Project, name: str, is_experiment: bool = True) -> None:
        self.is_experiment = is_experiment
        self.project, self.name, self.workspace = project, name, project.workspace
        self.settings, self.views = project.settings.models[name], project.views_of(name)
        self.table = self.settings.table
        self.registry = Registry(project.workspace)
        self.folder = project.workspace.folder("scratch") / run_lock(name, is_experiment)
        self.work = work_key(name, is_experiment)
        self.id: int | None = None  # None for a check that is not recorded
        self.version: int | None = None
        self.fingerprint = ""
        self._steps: dict[float, dict[str, Any]] = {}

    @property
    def sets_baseline(self) -> bool:
        """Whether data that passes becomes what later data is held to. It never does for a trial of other settings."""
        return self.id is not None and not (self.is_experiment and self.project.is_overridden)

    @property
    def pinned_views(self) -> PinnedViews:
        return PinnedViews(self.workspace, self.folder / "views")

    def record(self, **columns: object) -> None:
        if self.id:
            self.registry.update_run(self.id, **columns)

    def fresh_folder(self, name: str) -> Path:
        """Empty, also for a step that is tried again."""
        shutil.rmtree(folder := self.folder / name, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder

    def record_step(self, entry: dict[str, Any] | None = None) -> None:
        if entry:
            self._steps[entry["start"]] = entry
        with suppress(Unreachable):  # the timeline must not fail a step. The next record has this one too.
            self.record(steps=list(self._steps.values()))


def execute_run(
    project: Project, name: str, steps: Callable[[OpenRun], RunReport], *, ships: bool = False
) -> RunReport:
    """Refused data is an outcome. Other failures are recorded, and raised.

    A run that does not set out to ship is an experiment, of which production takes no notice.
    """
    run = OpenRun(project, name, is_experiment=not ships)
    busy = f'Another run of "{name}" is in progress. `adloom status {name}` shows how it ends.'
    with run.registry.locks.hold(run_lock(name, run.is_experiment), busy=busy):
        run.id = run.registry.start_run(name, run.is_experiment)
        shutil.rmtree(run.folder, ignore_errors=True)  # what a killed run has left
        report = RunReport(name, None, "failed", [INTERRUPTED])
        try:
            with progress.reported_to(run.record_step), explained(run.workspace.state), interruptible(), read_once():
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
            shutil.rmtree(run.folder, ignore_errors=True)
            _end(run, replace(report, version=report.version or run.version))
    return report


def _end(run: OpenRun, report: RunReport) -> None:
    """A service that fails now must not hide how the run ended."""
    assert run.id
    try:
        run.record_step()
        run.registry.end_run(run.id, report)
        if report.outcome != "failed":  # the next run resumes from what a failed one has left
            tidy_model(run.project, run.registry, run.name, run.is_experiment)
    except (AdloomError, OSError) as error:
        progress.say(str(error), "yellow")
    if not run.is_experiment and report.reasons != [INTERRUPTED]:
        announce_run(run.project, run.registry, report)
