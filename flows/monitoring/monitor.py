"""The monitoring that `adloom up` repeats: each model's check-up, the runs that have ended, and the registry itself."""

import time

from ...infra import progress
from ...infra.errors import Unreachable
from ...infra.registry import Registry
from ..project.settings import Project
from .alerting import announce
from .checkup import check_up


class Monitor:
    """Remembers what has been checked and said. Each method takes the project anew, since its file may be edited."""

    def __init__(self, project: Project, registry: Registry) -> None:
        self._registry = registry
        self._checked_at: dict[str, float] = {}  # by model
        self._last_run_told = {model: self._describe_last_run(model) for model in project.settings.models}
        self._registry_is_down = False

    def check_due_models(self, project: Project) -> None:
        """Check each model whose `monitor.every` has passed."""
        models = project.settings.models
        # The one that has waited longest goes first, so that one whose check-up fails starves no other.
        for name in sorted(models, key=lambda name: self._checked_at.get(name, 0)):
            if time.time() - self._checked_at.get(name, 0) >= models[name].monitor.every.total_seconds():
                self._checked_at[name] = time.time()
                check_up(project, self._registry, name)

    def tell_of_ended_runs(self, project: Project) -> None:
        """Print a line for each model whose last run is news. Runs have processes of their own, with no terminal."""
        for model in project.settings.models:
            description = self._describe_last_run(model)
            if description and description != self._last_run_told.get(model):
                progress.say(description)
                self._last_run_told[model] = description

    def probe_registry(self, project: Project) -> None:
        """Tell the webhook, once for each outage, that the registry does not answer."""
        try:
            self._registry.aliases()
        except Unreachable as error:
            if not self._registry_is_down:
                announce(project, registry=None, subject="project", kind="registry_down", message=str(error))
            self._registry_is_down = True
        else:
            self._registry_is_down = False

    def _describe_last_run(self, model: str) -> str | None:
        for run in self._registry.runs(model, limit=2):  # the newest may not have ended
            if run.outcome:
                outcome = run.outcome.replace("_", " ")
                return " ".join([f"{model}: run {run.id} ended: {outcome}.", *run.reasons[:1]])
        return None
