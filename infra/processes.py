"""Ends the processes that adloom started, and sets their priority."""

import contextlib
import os
import signal
import time

import psutil

DRAIN_S = 1  # for requests in flight, once the port is closed
EXIT_S = 5  # for a killed process to be gone
BACKGROUND_NICENESS = 10


def end_processes(processes: list[psutil.Process]) -> None:
    """Kill processes and their descendants. All that matters is in the registry, so only HAProxy gets to finish."""
    proxies = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if process.name() == "haproxy":
                process.send_signal(signal.SIGUSR1)  # stop listening, and answer what has been accepted
                proxies.append(process)
    _wait_for(proxies, DRAIN_S)
    for stop in (psutil.Process.suspend, psutil.Process.kill):  # all are suspended first, so none restarts another
        for process in processes:  # the list grows as children are found
            with contextlib.suppress(psutil.Error):
                processes += [child for child in process.children() if child not in processes]
                stop(process)
    _wait_for(processes, EXIT_S)


def _wait_for(processes: list[psutil.Process], seconds: float) -> None:
    def is_alive(process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + seconds
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)


def led_by(leader: int) -> list[psutil.Process]:
    """Find whatever is left of the process session that `leader` opened."""
    members = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError):
            if os.getsid(process.pid) == leader:
                members.append(process)
    return members


def descendants_naming(text: str) -> list[psutil.Process]:
    """Find the descendants of this process that have `text` in their command line."""
    matching = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if any(text in argument for argument in process.cmdline()):
                matching.append(process)
    return matching


def yield_to_scoring(process: psutil.Process) -> None:
    """Lower a process's priority, so that scoring replicas get the CPU first."""
    ids = {process.pid}
    if psutil.LINUX:  # where each thread has a priority of its own
        ids.update(thread.id for thread in process.threads())
    for identifier in ids:
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, identifier, BACKGROUND_NICENESS)
