"""Keeps the project's schedules in Prefect, and raises an alert when they stop running."""

import time

from ...infra.registry import Registry
from ..engines.owner import Engines
from ..monitoring.alerting import keep_alert
from ..orchestration.deployments import Deployments
from ..project.settings import Project
from .chores import AFTER_A_FAILURE_S, Chores, message_of

STALLS_TO_ALERT = 4  # looks in a row, so that a worker has time to start


class Scheduler:
    def __init__(self, registry: Registry, engines: Engines, chores: Chores, *, with_worker: bool) -> None:
        self._registry = registry
        self._engines = engines
        self._chores = chores
        self._with_worker = with_worker
        self._deployments = Deployments(registry)
        self._has_started = False
        self._publish_failure: str | None = None  # why the schedules are not all in Prefect
        self._retry_at = 0.0  # on the monotonic clock
        self._stalls = 0

    def publish(self, project: Project) -> None:
        """Bring Prefect in line with the project. A failure is tried again, and raises an alert if it lasts."""
        if self._publish_failure and time.monotonic() < self._retry_at:
            return
        try:
            if not self._has_started:
                self._start()
            self._deployments.publish(project)
        except Exception as error:
            self._publish_failure = self._chores.warn(error, last_warning=self._publish_failure)
            self._retry_at = time.monotonic() + AFTER_A_FAILURE_S
        else:
            self._publish_failure = None

    def check_queue(self) -> None:
        """Drop queued runs that have piled up, and keep the `schedules_stalled` alert in step."""
        try:
            self._deployments.thin_out()
            problem = None if self._deployments.has_worker() else "No worker takes scheduled runs. See `adloom worker`."
        except Exception as error:  # a Prefect whose database was reset fails in many ways
            problem = message_of(error)
        problem = self._publish_failure or problem
        self._stalls = self._stalls + 1 if problem else 0
        if not problem or self._stalls >= STALLS_TO_ALERT:
            keep_alert(self._registry, "project", "schedules_stalled", problem)

    def _start(self) -> None:
        # With its own server and worker, `up` knows that no run which Prefect shows as running can be alive.
        owns_every_run = self._with_worker and bool(self._engines.addresses.prefect_port)
        self._deployments.clear_old_runs(close_running=owns_every_run)
        if self._with_worker:
            self._engines.start_worker(self._deployments.pool)
        self._has_started = True
