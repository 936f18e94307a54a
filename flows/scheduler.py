"""When each model is due, and the runs that `adloom up` starts for them."""

import signal
import subprocess
import sys
from datetime import UTC, datetime

from ..infra import story
from ..infra.registry import Registry
from .project.settings import Project
from .steps.run import run_lock


class Scheduler:
    """A model is due if its schedule has come round since its last run, so downtime causes one run and not a pile."""

    def __init__(self, project: Project) -> None:
        self._registry, self._running = Registry(project.workspace), dict[str, subprocess.Popen[bytes]]()
        self._since: dict[str, datetime] = {}  # when a model was last started from here, or first seen

    def due(self, project: Project, now: datetime) -> list[str]:
        names = []
        for name, model in project.settings.models.items():
            if model.schedule:
                recorded = [run.started_at for run in self._registry.runs(name, 50) if run.outcome != "trained"][:1]
                last = max([self._since.setdefault(name, recorded[0] if recorded else now), *recorded])
                busy = name in self._running or project.workspace.is_locked(run_lock(name))
                if model.schedule.next_after(last) <= now and not busy and not self._registry.aliases_of(name).paused:
                    names.append(name)
        return names

    def tick(self, project: Project) -> None:
        for name, process in list(self._running.items()):
            if process.poll() is not None:
                del self._running[name]
                run = next(iter(self._registry.runs(name, 1)), None)
                ended = run and run.outcome and run.started_at >= self._since[name]
                result = (
                    f"{run.outcome}. {' '.join(run.reasons[:1])}"
                    if run and ended
                    else f"failed. See {project.workspace.log_file}."
                )
                story.say(f"{name}: the scheduled run ended: {result}")
        for name in self.due(project, now := datetime.now(UTC)):
            story.say(f"{name}: a scheduled run starts.")
            command = [
                sys.executable,
                "-P",
                "-m",
                f"{__package__}.cli",
                "run",
                name,
                "--project",
                str(project.workspace.file),
            ]
            self._since[name], self._running[name] = now, subprocess.Popen(command, start_new_session=True)

    def stop(self) -> None:
        for process in self._running.values():
            process.send_signal(signal.SIGINT)
            process.wait()
