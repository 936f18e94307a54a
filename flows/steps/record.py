"""What has happened in a run, as the registry keeps it."""

from contextlib import suppress
from typing import Any

from ...infra.errors import Unreachable
from ...infra.registry import Registry
from ...infra.registry.run_details import StepRecord


class RunRecord:
    """One run's row in the registry.

    A run that does not set out to ship is an experiment, of which production takes no notice.
    """

    def __init__(self, registry: Registry, model: str, *, is_experiment: bool) -> None:
        self.id = registry.start_run(model, is_experiment)
        self.is_experiment = is_experiment
        self.version: int | None = None  # the version that the run has trained, or was asked to promote
        self._registry = registry
        self._steps_by_start: dict[float, dict[str, Any]] = {}

    def record_step(self, entry: dict[str, Any] | None = None) -> None:
        """Store the timeline of steps, with this one if there is one."""
        if entry:
            self._steps_by_start[entry["start"]] = entry
        with suppress(Unreachable):  # the timeline must not fail a step, and the next update stores this one too
            self._registry.record_steps(self.id, [StepRecord(**entry) for entry in self._steps_by_start.values()])
