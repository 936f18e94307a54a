"""The Prefect flows. Each loads the project, and runs steps of `pipelines` or `steps` as Prefect tasks."""

from ..engines.prefect_processes import quiet_prefect

quiet_prefect()

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, State

from ...infra import progress
from ...infra.errors import Busy, Unreachable, UsageError
from ...infra.failures import explained
from ...infra.registry import Registry, RunReport
from ...infra.registry.alerts import close_alerts
from ...infra.registry.precedence import asked_for_now
from ...infra.workspace import Workspace
from ..engines.owner import engines_for
from ..monitoring.alerting import announce
from ..project.file import accepted_project, load_project
from ..project.settings import Project
from .artifacts import attach_reports

RETRY_DELAYS_S = [2, 5, 15]  # before each new try of a step whose service does not answer


@flow(name="retrain", flow_run_name="{name}", persist_result=False)
def retrain(name: str | None = None, project: str = ".", overrides: Sequence[str] = ()) -> RunReport:
    """Retrain one model, and ship it if it passes the gate. `overrides` are as for `--set`.

    A verdict or refused data is the report's outcome. A fault is raised.
    """
    loaded = load_project(project, name, overrides)
    names = loaded.model_names(name)
    if len(names) != 1:
        raise UsageError(f"Name the model to retrain, one of: {', '.join(names)}.")
    return _retrain(loaded, names[0])


@flow(name="scheduled retrain", flow_run_name="{name}", persist_result=False)
def scheduled_retrain(name: str, project: str) -> State:
    """Retrain with the settings that `adloom up` last accepted. The flow run's state is named after its outcome."""
    loaded, registry = _accepted(project, name)
    with asked_for_now(registry.engine):  # so that no rollback falls between this look at the pause and the run
        if registry.aliases_of(name).paused:
            return Cancelled(name="Skipped", message=f"Paused. Restart it with `adloom resume {name}`.")
        last = registry.last_attempt(name)
        if last and last.started_at > flow_run.scheduled_start_time:
            return Cancelled(name="Skipped", message=f"Run {last.id} has started since this one was due.")
        try:
            report = _retrain(loaded, name)
        except Busy as error:
            return Cancelled(name="Skipped", message=str(error))
    return Completed(name=report.outcome.replace("_", " ").capitalize(), message=" ".join(report.reasons[:1]))


@flow(name="refresh view", flow_run_name="{name}", persist_result=False)
def refresh_view(name: str, project: str) -> None:
    """Check one view's source, and materialize it. If its data is refused, the last accepted copy is used."""
    from ..steps.materialize import refresh

    with _alerting(project, subject=f"view {name}", kind="refresh_failed") as loaded:
        _as_task(refresh)(loaded, name)


@flow(name="export segments", flow_run_name="{name}", persist_result=False)
def export(name: str, project: str) -> None:
    """Write every entity's segments."""
    from ..operations.export import export_segments

    with _alerting(project, subject=name, kind="export_failed") as loaded:
        _as_task(export_segments)(loaded, name)


def _retrain(project: Project, name: str) -> RunReport:
    from ..pipelines import retrain_and_ship
    from ..steps.run import Run, execute_run

    def pipeline(run: Run) -> RunReport:
        try:
            with engines_for(project) as engines:
                return retrain_and_ship(run, engines, _as_task)
        finally:
            attach_reports(run)

    return execute_run(project, name, pipeline, ships=True)


def _accepted(path: str, subject: str) -> tuple[Project, Registry]:
    """Load the project as `adloom up` last accepted it. If the registry is down, tell the webhook."""
    workspace = Workspace.locate(path)
    try:
        registry = Registry(workspace)
        return accepted_project(workspace, registry), registry
    except Unreachable as error:
        announce(load_project(path), None, subject, "failed", str(error))
        raise


@contextmanager
def _alerting(path: str, *, subject: str, kind: str) -> Iterator[Project]:
    """Give the accepted project. Raise an alert if the block fails, and close that alert if it succeeds."""
    project, registry = _accepted(path, subject)
    try:
        with explained(project.workspace.state):
            yield project
    except Exception as error:
        announce(project, registry, subject, kind, str(error).partition("\n")[0] or type(error).__name__)
        raise
    close_alerts(registry, subject, [kind])


def _as_task(function: Any) -> Any:
    """Make a step a Prefect task. Prefect tries only that task again, so the steps before it are not repeated."""
    name = function.__name__.replace("_", " ")
    return task(
        function,
        name=name,
        task_run_name=name,
        cache_policy=NO_CACHE,  # Prefect's keys do not see a file change, and the registry keeps what matters
        persist_result=False,
        retries=len(RETRY_DELAYS_S),
        retry_delay_seconds=[*RETRY_DELAYS_S],
        retry_condition_fn=_is_outage,
    )


def _is_outage(_task: Any, _run: Any, state: State) -> bool:
    """Say whether a task has failed for a reason that may pass."""
    error = state.data
    if not isinstance(error, Unreachable):
        return False
    progress.say(f"{str(error).splitlines()[0]} Trying again.", "yellow")
    return True
