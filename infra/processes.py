"""Ends the processes that adloom started, and sets their priority."""

import contextlib
import os
import signal
import time

import psutil

DRAIN_S = 1  # for requests in flight, once the port is closed


def end_processes(processes: list[psutil.Process]) -> None:
    """By id. All that matters is in the registry, so only HAProxy gets time to finish its work."""
    proxies = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if process.name() == "haproxy":
                process.send_signal(signal.SIGUSR1)  # stop listening, and answer what has been accepted
                proxies.append(process)
    _wait_for(proxies, DRAIN_S)
    for method in (psutil.Process.suspend, psutil.Process.kill):  # suspended first, so none restarts another
        for process in processes:
            with contextlib.suppress(psutil.Error):
                processes += [child for child in process.children() if child not in processes]
                method(process)
    _wait_for(processes, 5)


def _wait_for(processes: list[psutil.Process], seconds: float) -> None:
    def lives(process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + seconds
    while any(map(lives, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)


def led_by(leader: int) -> list[psutil.Process]:
    """Whatever is left of the process session that `leader` opened."""
    members = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError):
            if os.getsid(process.pid) == leader:
                members.append(process)
    return members


def descendants_naming(text: str) -> list[psutil.Process]:
    """Find the descendants of this process that have `text` in their command line."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if any(text in argument for argument in process.cmdline()):
                found.append(process)
    return found


def yield_to_scoring(process: psutil.Process) -> None:
    """Lower its priority. On Linux each thread has its own."""
    for thread in {process.pid, *(thread.id for thread in process.threads() if psutil.LINUX)}:
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, thread, 10)
