"""A run holds its model's lock, and always ends with a recorded outcome."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ...features.sources.places.reads import read_once
from ...infra import progress
from ...infra.errors import AdloomError, DataRefused
from ...infra.failures import explained
from ...infra.interrupts import interruptible
from ...infra.registry import RunReport
from ...infra.registry.locks import run_lock
from ...infra.registry.registry import INTERRUPTED
from ..monitoring.alerting import announce_run
from ..project.settings import Project
from .record import RunRecord
from .retention import tidy_model
from .scratch import Scratch
from .spec import ModelSpec


@dataclass(frozen=True)
class Run:
    """A pipeline gets all three parts, and gives each step those that it needs."""

    model: ModelSpec
    scratch: Scratch
    record: RunRecord

    @property
    def sets_baseline(self) -> bool:
        """Whether data that passes becomes what later data is held to. It never does in a trial of other settings."""
        return not (self.record.is_experiment and self.model.project.is_overridden)


def execute_run(project: Project, name: str, pipeline: Callable[[Run], RunReport], *, ships: bool = False) -> RunReport:
    """Run a pipeline on one model. Refused data is an outcome. Other failures are recorded, and then raised."""
    model = ModelSpec(project, name)
    lock = run_lock(name, not ships)
    busy = f'Another run of "{name}" is in progress. `adloom status {name}` shows how it ends.'
    with model.registry.locks.hold(lock, busy=busy):
        record = RunRecord(model.registry, name, is_experiment=not ships)
        scratch = Scratch(model.workspace, model.workspace.folder("scratch") / lock)
        scratch.clear()  # a killed run may have left files
        report = RunReport(name, None, "failed", [INTERRUPTED])
        try:
            with (
                progress.reported_to(record.record_step),
                explained(model.workspace.state),
                interruptible(),
                read_once(),
            ):
                report = pipeline(Run(model, scratch, record))
        except DataRefused as error:
            report = _refusal_report(model, error)
        except Exception as error:
            reason = str(error) if isinstance(error, AdloomError) else f"{type(error).__name__}: {error}"
            report = RunReport(name, None, "failed", reason.splitlines())
            raise
        finally:
            scratch.clear()
            _end_run(model, record, replace(report, version=report.version or record.version))
    return report


def _refusal_report(model: ModelSpec, error: DataRefused) -> RunReport:
    consequence = "Nothing was trained."
    if champion := model.registry.aliases_of(model.name).champion:
        consequence = f"Nothing was trained; version {champion} is still the champion."
    return RunReport(model.name, None, "refused", [*str(error).splitlines(), consequence])


def _end_run(model: ModelSpec, record: RunRecord, report: RunReport) -> None:
    """Record and announce the outcome. A service that fails now must not hide how the run ended."""
    try:
        record.record_step()
        model.registry.end_run(record.id, report)
        if report.outcome != "failed":  # the next run resumes from what a failed one has left
            tidy_model(model.project, model.registry, model.name, record.is_experiment)
    except (AdloomError, OSError) as error:
        progress.say(str(error), "yellow")
    if not record.is_experiment and report.reasons != [INTERRUPTED]:
        announce_run(model.project, model.registry, report)
