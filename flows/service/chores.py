"""Repeats the background work of `adloom up`. Each chore has its own thread, so a slow or failing one holds up none."""

import threading
import time
from collections.abc import Callable

from ...infra import progress
from ...infra.errors import AdloomError
from ...infra.failures import explained
from ...infra.workspace import Workspace

AFTER_A_FAILURE_S = 10
LARGEST_CPU_SHARE = 0.05  # of one core, for any one chore
LONGEST_REST_S = 600


class Chores:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._stopped = threading.Event()

    def repeat(self, chore: Callable[[], object], *, every_s: float) -> None:
        """Do a chore now, and again after each rest. It rests longer if it takes much CPU."""
        threading.Thread(target=self._keep_doing, args=(chore, every_s), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def warn(self, error: Exception, *, last_warning: str | None) -> str:
        """Say that a chore has failed, unless it failed the same way last time. Return the message."""
        message = message_of(error)
        if message != last_warning and not self._stopped.is_set():
            progress.say(f"{message}\nServing goes on.", "yellow")
        return message

    def _keep_doing(self, chore: Callable[[], object], every_s: float) -> None:
        rest_s = 0.0
        last_warning = None
        while not self._stopped.wait(rest_s):
            started = time.thread_time()
            try:
                with explained(self._workspace.state):
                    chore()
            except Exception as error:  # no chore may stop the endpoints
                last_warning = self.warn(error, last_warning=last_warning)
                rest_s = AFTER_A_FAILURE_S
            else:
                last_warning = None
                cpu_s = time.thread_time() - started
                rest_s = max(every_s, min(cpu_s / LARGEST_CPU_SHARE, LONGEST_REST_S))


def message_of(error: Exception) -> str:
    return str(error) if isinstance(error, AdloomError) else f"{type(error).__name__}: {error}"
