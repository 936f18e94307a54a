"""Keeps Prefect's deployments in step with the project: one per model, view and scheduled export."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate, WorkPoolCreate
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.states import Cancelled, Crashed
from prefect.utilities.callables import parameter_schema
from prefect.utilities.processutils import command_to_string
from prefect.workers.process import ProcessWorker

from ...infra.errors import AdloomError, Unreachable
from ...infra.registry import Registry
from ..operations.jobs import ScheduledJob, held_jobs, jobs_of
from ..project.cron import read_cron
from ..project.schedule import ANCHOR, Schedule
from ..project.settings import Project
from . import prefect_flows

WORKER_SILENCE = timedelta(minutes=2)
COMPARE_S = 10  # how often Prefect's deployments are compared with what was published
_FLOWS = {
    "retrain": prefect_flows.scheduled_retrain,
    "refresh": prefect_flows.refresh_view,
    "export": prefect_flows.export,
}


@dataclass(frozen=True)
class _Published:
    """A job's deployment, as adloom last wrote it."""

    identifier: UUID
    paused: bool


class Deployments:
    """One project's deployments in Prefect.

    Their work pool and their tag carry the registry's identity, so projects may share a Prefect server.
    """

    def __init__(self, registry: Registry) -> None:
        self.pool = registry.identity
        self._registry = registry
        self._published: dict[ScheduledJob, _Published] = {}
        self._seen: set[str] = set()  # the keys of the jobs that have been published since the start
        self._next_comparison = 0.0  # on the monotonic clock

    def publish(self, project: Project) -> None:
        """Publish what has changed, and every few seconds whatever Prefect has lost.

        A job that cannot be published holds up no other. Its error is raised at the end.
        """
        held = held_jobs(self._registry)
        is_paused = {job: job.key in held for job in jobs_of(project)}
        unchanged = is_paused == {job: published.paused for job, published in self._published.items()}
        if unchanged and time.monotonic() < self._next_comparison:
            return
        self._next_comparison = 0.0
        problems = []
        with _client() as client:
            self._ensure_pool(client)
            in_prefect = {deployment.id: deployment for deployment in self._read_deployments(client)}
            for job, paused in is_paused.items():
                try:
                    problems += self._publish_job(client, project, job, paused, in_prefect)
                except (ValueError, httpx.HTTPStatusError) as error:
                    problems.append(f"Prefect refuses the schedule of {job.key}: {str(error).splitlines()[0]}")
            self._published = {job: self._published[job] for job in is_paused if job in self._published}
            wanted = {published.identifier for published in self._published.values()}
            for identifier in in_prefect.keys() - wanted:
                client.delete_deployment(identifier)
        if problems:
            raise AdloomError("\n".join(problems))
        self._next_comparison = time.monotonic() + COMPARE_S

    def clear_old_runs(self, close_running: bool) -> None:
        """Drop the runs that came due while `adloom up` was down. `publish` starts one in the place of them all.

        With `close_running`, also mark as crashed the runs that Prefect believes to be running.
        """
        with _client() as client:
            for run in self._runs(client, "SCHEDULED"):
                client.delete_flow_run(run.id)
            if close_running:
                for run in self._runs(client, "PENDING", "RUNNING", "CANCELLING"):
                    client.set_flow_run_state(run.id, Crashed(message="`adloom up` stopped."), force=True)

    def thin_out(self) -> None:
        """Cancel the runs that wait for a worker, but for each deployment's newest.

        Prefect's concurrency limits cannot do this. They cancel a run only while another one holds the slot, and
        runs pile up just when no worker is there to take one.
        """
        waiting = defaultdict[Any, list[FlowRun]](list)
        with _client() as client:
            for run in self._runs(client, "SCHEDULED"):
                waiting[run.deployment_id].append(run)
            for runs in waiting.values():
                for run in runs[:-1]:
                    client.set_flow_run_state(run.id, Cancelled(name="Skipped", message="A later run is due."))

    def has_worker(self) -> bool:
        """Say whether a worker of this project's pool has been heard from lately."""
        beats = []
        with _client() as client, suppress(ObjectNotFound):  # a pool that was deleted has no worker
            beats = [worker.last_heartbeat_time for worker in client.read_workers_for_work_pool(self.pool)]
        return any(beat and datetime.now(UTC) - beat < WORKER_SILENCE for beat in beats)

    def _ensure_pool(self, client: SyncPrefectClient) -> None:
        try:
            client.read_work_pool(self.pool)
        except ObjectNotFound:
            template = ProcessWorker.get_default_base_job_template()
            with suppress(ObjectAlreadyExists):  # a worker makes it too
                client.create_work_pool(WorkPoolCreate(name=self.pool, type="process", base_job_template=template))

    def _publish_job(
        self,
        client: SyncPrefectClient,
        project: Project,
        job: ScheduledJob,
        paused: bool,
        in_prefect: dict[UUID, DeploymentResponse],
    ) -> list[str]:
        """Publish one job, unless Prefect has it as it should be. Give what else keeps it from running."""
        published = self._published.get(job)
        deployment = in_prefect.get(published.identifier) if published else None
        is_intact = deployment is not None and self._is_intact(deployment, job)
        if published and deployment and is_intact and published.paused == paused:
            switched_off = deployment.paused or not all(each.active for each in deployment.schedules)
            if switched_off and job.schedule and not paused:  # someone meant that, so it is told and not undone
                return [f"{job.key} is switched off in Prefect. Switch it on there, or use `adloom pause {job.name}`."]
            return []
        identifier = self._deploy(client, project, job, paused)
        was_lost = published is not None and not is_intact
        may_have_missed_a_run = was_lost or job.key not in self._seen
        if may_have_missed_a_run and not paused and self._is_overdue(job):
            client.create_flow_run_from_deployment(identifier)
        self._published[job] = _Published(identifier=identifier, paused=paused)
        self._seen.add(job.key)
        return []

    def _is_intact(self, deployment: DeploymentResponse, job: ScheduledJob) -> bool:
        schedules = [each.schedule for each in deployment.schedules]
        wanted = _for_prefect(job.schedule)
        return deployment.work_pool_name == self.pool and all(schedule in schedules for schedule in wanted)

    def _is_overdue(self, job: ScheduledJob) -> bool:
        last = job.last_done(self._registry)
        return bool(last and job.schedule and job.schedule.next_after(last) <= datetime.now(UTC))

    def _read_deployments(self, client: SyncPrefectClient) -> list[DeploymentResponse]:
        deployments = []
        while page := client.read_deployments(deployment_filter=self._project_filter(), offset=len(deployments)):
            deployments += page
        return deployments

    def _deploy(self, client: SyncPrefectClient, project: Project, job: ScheduledJob, paused: bool) -> UUID:
        flow = _FLOWS[job.kind]
        identifier = client.create_deployment(
            flow_id=client.create_flow(flow),
            name=f"{job.name} ({self.pool})",
            description=flow.description,
            schedules=[DeploymentScheduleCreate(schedule=schedule) for schedule in _for_prefect(job.schedule)],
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
        """List the flow runs in these states that were due by now, oldest first."""
        due = {"state": {"type": {"any_": states}}, "expected_start_time": {"before_": datetime.now(UTC)}}
        selection = FlowRunFilter.model_validate(due)
        runs = []
        while page := client.read_flow_runs(
            flow_run_filter=selection, deployment_filter=self._project_filter(), offset=len(runs)
        ):
            runs += page
        return sorted(runs, key=lambda run: run.expected_start_time or ANCHOR)

    def _project_filter(self) -> DeploymentFilter:
        return DeploymentFilter.model_validate({"tags": {"all_": [self.pool]}})


def _for_prefect(schedule: Schedule | None) -> list[CronSchedule | IntervalSchedule]:
    """Translate a schedule into those of Prefect's that together give the same times."""
    if schedule is None:
        return []
    if schedule.every:
        return [IntervalSchedule(interval=schedule.every, anchor_date=ANCHOR, timezone="UTC")]
    cron = read_cron(schedule.cron or "")
    zone = str(schedule.timezone)
    return [CronSchedule(cron=text, day_or=cron.either_day, timezone=zone) for text in cron.for_prefect]


@contextmanager
def _client() -> Iterator[SyncPrefectClient]:
    """Give a client of Prefect whose failures are raised as `Unreachable`."""
    try:
        with get_client(sync_client=True) as client:
            yield client
    except httpx.HTTPError as error:
        raise Unreachable(f"Prefect does not answer, so no schedule runs: {str(error).splitlines()[0]}") from error
