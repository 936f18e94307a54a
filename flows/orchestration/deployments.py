"""Keeps Prefect's deployments in step with the project: one per model, view and scheduled export."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate, WorkPoolCreate
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.exceptions import ObjectAlreadyExists
from prefect.states import Cancelled, Crashed
from prefect.utilities.callables import parameter_schema
from prefect.utilities.processutils import command_to_string
from prefect.workers.process import ProcessWorker

from ...infra.errors import Unreachable
from ...infra.registry import Registry
from ..operations.jobs import Job, held_jobs, jobs_of
from ..project.schedule import ANCHOR, Schedule
from ..project.settings import Project
from . import prefect_flows

WORKER_SILENCE = timedelta(minutes=2)
_FLOWS = {
    "retrain": prefect_flows.scheduled_retrain,
    "refresh": prefect_flows.refresh_view,
    "export": prefect_flows.export,
}


class Deployments:
    """The work pool and the tag carry the registry's identity, so projects may share a Prefect server."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self.pool = registry, registry.identity
        self._published: dict[Job, tuple[UUID, bool]] | None = None  # each with whether it is paused

    def publish(self, project: Project) -> None:
        """Does nothing unless a schedule or a pause has changed."""
        held = held_jobs(self._registry)
        wanted = {job: job.key in held for job in jobs_of(project)}
        if self._published is not None and wanted == {job: paused for job, (_, paused) in self._published.items()}:
            return
        with _client() as client:
            try:
                template = ProcessWorker.get_default_base_job_template()
                client.create_work_pool(WorkPoolCreate(name=self.pool, type="process", base_job_template=template))
            except ObjectAlreadyExists:
                pass
            published = {}
            for job, paused in wanted.items():
                known = (self._published or {}).get(job)
                published[job] = (
                    known if known and known[1] == paused else (self._deploy(client, project, job, paused), paused)
                )
            kept = {identifier for identifier, _ in published.values()}
            for deployment in client.read_deployments(deployment_filter=self._own()):
                if deployment.id not in kept:
                    client.delete_deployment(deployment.id)
        self._published = published

    def catch_up(self, close_running: bool) -> None:
        """At start: one run for each model whose schedule came round in the meantime, however often it did."""
        with _client() as client:
            for run in self._runs(client, "SCHEDULED"):
                client.delete_flow_run(run.id)
            for run in self._runs(client, "PENDING", "RUNNING", "CANCELLING") if close_running else ():
                client.set_flow_run_state(run.id, Crashed(message="`adloom up` stopped."), force=True)
            for job, (identifier, paused) in (self._published or {}).items():
                last = None if paused else job.last_done(self._registry)
                if last and job.schedule and job.schedule.next_after(last) <= datetime.now(UTC):
                    client.create_flow_run_from_deployment(identifier)

    def thin_out(self) -> None:
        """Of the runs that wait for a worker, only each deployment's newest stays."""
        waiting = defaultdict[Any, list[FlowRun]](list)
        with _client() as client:
            for run in self._runs(client, "SCHEDULED"):
                waiting[run.deployment_id].append(run)
            for run in (run for own in waiting.values() for run in own[:-1]):
                client.set_flow_run_state(run.id, Cancelled(name="Skipped", message="A later run is due."))

    def has_worker(self) -> bool:
        with _client() as client:
            beats = [worker.last_heartbeat_time for worker in client.read_workers_for_work_pool(self.pool)]
        return any(beat and datetime.now(UTC) - beat < WORKER_SILENCE for beat in beats)

    def _deploy(self, client: SyncPrefectClient, project: Project, job: Job, paused: bool) -> UUID:
        flow = _FLOWS[job.kind]
        identifier = client.create_deployment(
            flow_id=client.create_flow(flow),
            name=f"{job.name} ({self.pool})",
            description=flow.description,
            schedules=[DeploymentScheduleCreate(schedule=_for_prefect(job.schedule))] if job.schedule else [],
            parameters={"name": job.name, "project": str(project.workspace.file)},
            parameter_openapi_schema=parameter_schema(flow).model_dump_for_openapi(),
            entrypoint=f"{prefect_flows.__name__}.{flow.fn.__name__}",
            work_pool_name=self.pool,
            job_variables={"command": command_to_string([sys.executable, "-P", "-m", "prefect.engine"])},
            tags=[self.pool],
            paused=paused,
        )
        client.update_deployment(identifier, DeploymentUpdate(paused=paused))
        return identifier

    def _runs(self, client: SyncPrefectClient, *states: str) -> list[FlowRun]:
        """That were due by now, oldest first."""
        due = {"state": {"type": {"any_": states}}, "expected_start_time": {"before_": datetime.now(UTC)}}
        selection, runs = FlowRunFilter.model_validate(due), []
        while page := client.read_flow_runs(flow_run_filter=selection, deployment_filter=self._own(), offset=len(runs)):
            runs += page
        return sorted(runs, key=lambda run: run.expected_start_time or ANCHOR)

    def _own(self) -> DeploymentFilter:
        return DeploymentFilter.model_validate({"tags": {"all_": [self.pool]}})


def _for_prefect(schedule: Schedule) -> CronSchedule | IntervalSchedule:
    if schedule.every:
        return IntervalSchedule(interval=schedule.every, anchor_date=ANCHOR, timezone="UTC")
    return CronSchedule(cron=schedule.cron or "", timezone=str(schedule.timezone))


@contextmanager
def _client() -> Iterator[SyncPrefectClient]:
    try:
        with get_client(sync_client=True) as client:
            yield client
    except httpx.HTTPError as error:
        raise Unreachable(f"Prefect does not answer, so no schedule runs: {str(error).splitlines()[0]}") from error
