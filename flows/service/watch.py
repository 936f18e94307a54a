"""What `adloom up` does while nobody looks. Each chore has its own thread, so a slow or failing one holds up none."""

import os
import threading
import time
from collections.abc import Callable

from ...features.store.lookup import materialized_views
from ...features.store.online import OnlineRows, online_address, view_id
from ...infra import progress
from ...infra.errors import AdloomError, Unreachable, UsageError
from ...infra.failures import explained
from ...infra.registry import Registry
from ..engines.owner import Engines
from ..monitoring.alerting import announce, keep_alert, send_alerts
from ..monitoring.checkup import check_up
from ..orchestration.deployments import Deployments
from ..project.file import accept_project, load_project
from ..project.plan import plan_of
from ..project.settings import Project
from ..steps.materialize import materialize
from ..steps.retention import tidy_project

AFTER_A_FAILURE_S = 10
LARGEST_SHARE = 0.05  # of the time, for any one chore
LONGEST_REST_S = 600
STALLS_TO_ALERT = 4  # looks in a row, so that a worker has time to start


class Watch:
    def __init__(self, project: Project, engines: Engines) -> None:
        self.project, self._engines, self._registry = project, engines, Registry(project.workspace)
        self._text, self._seen, self._plan = project.text, project.text, None
        self._deployments, self._stopped = Deployments(self._registry), threading.Event()
        self._online = OnlineRows(online_address(project.workspace), self._registry.identity)
        self._checked: dict[str, float] = {}
        self._told = {model: self._last_ended(model) for model in project.settings.models}
        self._registry_is_down, self._stalls = False, 0
        self._schedules_started = False
        self._unpublished: str | None = None  # why the schedules are not all in Prefect
        self._next_try = 0.0  # at publishing them, on the monotonic clock

    def start(self, worker: bool) -> None:
        self._accept(self.project)
        self._store_plan()
        self._publish_schedules(worker)
        chores: list[tuple[float, Callable[[], object]]] = [
            (1, self._follow_file),
            (1, lambda: self._publish_schedules(worker)),
            (2, lambda: send_alerts(self.project, self._registry)),
            (2, self._check_models),
            (2, self._tell_of_runs),
            (2, self._mind_the_registry),
            (2, self._refill),
            (30, self._mind_the_queue),
            (600, lambda: tidy_project(self.project, self._registry)),
        ]
        for seconds, chore in chores:
            threading.Thread(target=self._repeat, args=(seconds, chore), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _repeat(self, seconds: float, chore: Callable[[], object]) -> None:
        rest, complaint = 0, None
        while not self._stopped.wait(rest):
            started = time.thread_time()
            try:
                with explained(self.project.workspace.state):
                    chore()
                earned = (time.thread_time() - started) / LARGEST_SHARE
                rest, complaint = max(seconds, min(earned, LONGEST_REST_S)), None
            except Exception as error:  # none of this may stop the endpoints
                message = _message_of(error)
                if message != complaint and not self._stopped.is_set():
                    progress.say(f"{message}\nServing goes on.", "yellow")
                rest, complaint = AFTER_A_FAILURE_S, message

    def _follow_file(self) -> None:
        file = self.project.workspace.file
        earlier, self._seen = self._seen, (text := file.read_bytes() if file.exists() else b"")
        if text != self._text and text == earlier:  # the same twice running, so not a save that is half done
            try:
                self._accept(load_project(file))
                progress.say(f"{file.name} has changed, and its new settings are in force.")
            except UsageError as error:
                keep_alert(self._registry, "project", "broken_edit", f"{error}\nThe earlier settings stay in force.")
            self._text = text
        self._store_plan()

    def _accept(self, project: Project) -> None:
        accept_project(project, self._registry)
        keep_alert(self._registry, "project", "broken_edit", None)
        if project.settings.serving != self.project.settings.serving:
            progress.say("The `serving` section takes effect when `adloom up` next starts.", "yellow")
        self.project = project

    def _store_plan(self) -> None:
        own = os.environ["PREFECT_API_URL"].removesuffix("/api") if self._engines.addresses.prefect_port else None
        plan = plan_of(self.project, own)
        if plan != self._plan:
            plan.store(self._registry)
            self._plan = plan

    def _publish_schedules(self, worker: bool) -> None:
        """Whatever goes wrong here, serving goes on. It is tried again, and raises an alert if it lasts."""
        if self._unpublished and time.monotonic() < self._next_try:
            return
        try:
            if not self._schedules_started:
                self._deployments.clear_old_runs(close_running=worker and bool(self._engines.addresses.prefect_port))
                if worker:
                    self._engines.start_worker(self._deployments.pool)
                self._schedules_started = True
            self._deployments.publish(self.project)
            self._unpublished = None
        except Exception as error:
            message = _message_of(error)
            if message != self._unpublished and not self._stopped.is_set():
                progress.say(f"{message}\nServing goes on.", "yellow")
            self._unpublished = message
            self._next_try = time.monotonic() + AFTER_A_FAILURE_S

    def _check_models(self) -> None:
        models = self.project.settings.models
        for name in sorted(models, key=lambda name: self._checked.get(name, 0)):  # so that a failing one starves none
            if time.time() - self._checked.get(name, 0) >= models[name].monitor.every.total_seconds():
                self._checked[name] = time.time()
                check_up(self.project, self._registry, name)

    def _tell_of_runs(self) -> None:
        for model in self.project.settings.models:
            if (run := self._last_ended(model)) and run != self._told.get(model):
                progress.say(f"{model}: run {run[0]} ended: {run[1]}")
                self._told[model] = run

    def _mind_the_registry(self) -> None:
        try:
            self._registry.aliases()
            self._registry_is_down = False
        except Unreachable as error:
            if not self._registry_is_down:
                announce(self.project, None, "project", "registry_down", str(error))
            self._registry_is_down = True

    def _last_ended(self, model: str) -> tuple[int, str] | None:
        run = next((run for run in self._registry.runs(model, 2) if run.outcome), None)
        return run and (run.id, " ".join([f"{run.outcome}.".replace("_", " "), *run.reasons[:1]]))

    def _refill(self) -> None:
        views = materialized_views(self._registry).items()
        gone = [name for name, view in views if not view.feast and not self._online.edition(view_id(name, view))]
        message = f"The online store has lost {', '.join(gone)}. Materializing again." if gone else None
        keep_alert(self._registry, "project", "features_lost", message)
        if gone:
            materialize(self.project, needed={})
            keep_alert(self._registry, "project", "features_lost", None)

    def _mind_the_queue(self) -> None:
        try:
            self._deployments.thin_out()
            problem = None if self._deployments.has_worker() else "No worker takes scheduled runs. See `adloom worker`."
        except Exception as error:  # a Prefect whose database was reset fails in many ways
            problem = _message_of(error)
        problem = self._unpublished or problem
        self._stalls = self._stalls + 1 if problem else 0
        if not problem or self._stalls >= STALLS_TO_ALERT:
            keep_alert(self._registry, "project", "schedules_stalled", problem)


def _message_of(error: Exception) -> str:
    return str(error) if isinstance(error, AdloomError) else f"{type(error).__name__}: {error}"
