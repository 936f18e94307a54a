"""What `adloom up` does while nobody looks. `Watch.start` has the list."""

import os

from ...features.store.lookup import materialized_views
from ...features.store.online import OnlineRows, online_address, view_id
from ...infra import progress
from ...infra.errors import UsageError
from ...infra.registry import Registry
from ...serving.settings import ServingPlan
from ..engines.owner import Engines
from ..monitoring.alerting import keep_alert, send_alerts
from ..monitoring.monitor import Monitor
from ..project.file import accept_project, load_project
from ..project.plan import plan_of
from ..project.settings import Project
from ..steps.materialize import materialize
from ..steps.retention import tidy_project
from .chores import Chores
from .scheduler import Scheduler


class Watch:
    def __init__(self, project: Project, engines: Engines) -> None:
        self.project = project  # replaced by each valid edit to its file
        self._engines = engines
        self._registry = Registry(project.workspace)
        self._online = OnlineRows(online_address(project.workspace), self._registry.identity)
        self._chores = Chores(project.workspace)
        self._text_handled = project.text  # of the project file, whether it was accepted or refused
        self._text_last_seen = project.text
        self._stored_plan: ServingPlan | None = None

    def start(self, worker: bool) -> None:
        """Publish the project, and start the chores. With `worker`, scheduled runs are carried out here too."""
        monitor = Monitor(self.project, self._registry)
        scheduler = Scheduler(self._registry, self._engines, self._chores, with_worker=worker)
        self._accept(self.project)
        self._store_plan()
        scheduler.publish(self.project)

        repeat = self._chores.repeat
        repeat(self._follow_file, every_s=1)
        repeat(lambda: scheduler.publish(self.project), every_s=1)
        repeat(scheduler.check_queue, every_s=30)
        repeat(lambda: monitor.check_due_models(self.project), every_s=2)
        repeat(lambda: monitor.tell_of_ended_runs(self.project), every_s=2)
        repeat(lambda: monitor.probe_registry(self.project), every_s=2)
        repeat(lambda: send_alerts(self.project, self._registry), every_s=2)
        repeat(self._restore_lost_views, every_s=2)
        repeat(lambda: tidy_project(self.project, self._registry), every_s=600)

    def stop(self) -> None:
        self._chores.stop()

    def _follow_file(self) -> None:
        """Put an edit to the project file in force, or raise an alert if it is broken."""
        file = self.project.workspace.file
        text = file.read_bytes() if file.exists() else b""
        is_settled = text == self._text_last_seen  # else this may be a save that is half done
        self._text_last_seen = text
        if is_settled and text != self._text_handled:
            try:
                self._accept(load_project(file))
                progress.say(f"{file.name} has changed, and its new settings are in force.")
            except UsageError as error:
                keep_alert(self._registry, "project", "broken_edit", f"{error}\nThe earlier settings stay in force.")
            self._text_handled = text
        self._store_plan()  # also without an edit, since the plan has the time of each next run

    def _accept(self, project: Project) -> None:
        accept_project(project, self._registry)
        keep_alert(self._registry, "project", "broken_edit", None)
        if project.settings.serving != self.project.settings.serving:
            progress.say("The `serving` section takes effect when `adloom up` next starts.", "yellow")
        self.project = project

    def _store_plan(self) -> None:
        prefect_url = None
        if self._engines.addresses.prefect_port:  # the dashboard links only to a Prefect that `up` has started
            prefect_url = os.environ["PREFECT_API_URL"].removesuffix("/api")
        plan = plan_of(self.project, prefect_url)
        if plan != self._stored_plan:
            plan.store(self._registry)
            self._stored_plan = plan

    def _restore_lost_views(self) -> None:
        """Materialize again if the online store has been emptied, with an alert for as long as that takes."""
        views = materialized_views(self._registry)
        lost = [
            name for name, view in views.items() if not view.feast and not self._online.edition(view_id(name, view))
        ]
        if lost:
            message = f"The online store has lost {', '.join(lost)}. Materializing again."
            keep_alert(self._registry, "project", "features_lost", message)
            materialize(self.project, needed={})
        keep_alert(self._registry, "project", "features_lost", None)
