"""Gives a command its engines: those that `adloom up` keeps running, or new ones for as long as they are needed."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...infra import ray_node
from ...infra.errors import AdloomError, UsageError
from ...infra.ports import ANY_PORT, LOOPBACK, reserved_port
from ...infra.ray_tasks import Mapper, ray_map
from ...infra.registry import Registry
from ...infra.registry.locks import UP
from ...infra.storage import staged
from ...infra.threads import thread_map
from ...infra.workspace import Workspace
from ..project.settings import Project
from .addresses import UP_FILE, UP_URL, Addresses, EngineName, any_up, local_up
from .hosting import hosted
from .messages import START_SERVE, START_WORKER, Event
from .prefect_processes import prefect_environment

_in_use: dict[Path, Engines] = {}  # by this process, for each project file


@dataclass
class Engines:
    """One project's Ray, Serve and Prefect. They start in the background, while a run takes its first steps."""

    workspace: Workspace
    addresses: Addresses
    host: subprocess.Popen[str] | None = None  # None when `adloom up` owns them

    def wait_for(self, engine: EngineName) -> Any:
        """Return once an engine has started, with its entry in `Addresses.ready`."""
        if engine == "Serve":
            self.start_serve()
        ready = self.addresses.ready
        while engine not in ready:
            event = self._next_event()
            ready[event.engine] = event.entry
        return ready[engine]

    def connect_ray(self) -> None:
        """Make this process a driver of the engines' Ray."""
        address, folder = self.wait_for("Ray")
        ray_node.connect(address, folder, cluster=bool(self.addresses.cluster))

    @property
    def mapper(self) -> Mapper:
        """The `map` that spreads blocks of rows: over a cluster's nodes, or else over threads."""
        return partial(ray_map, self.connect_ray) if self.addresses.cluster else thread_map

    def prefect_environment(self) -> dict[str, str]:
        """Give the variables that a client of the engines' Prefect needs before it imports Prefect."""
        return prefect_environment(self.workspace, self.addresses)

    def start_serve(self) -> None:
        """Have Serve start. It waits to be asked, since many runs never need it and its processes slow training."""
        if "Serve" not in self.addresses.ready:
            self._request(START_SERVE)

    def start_worker(self, pool: str) -> None:
        """Have a Prefect worker take the scheduled runs of a work pool."""
        self._request(f"{START_WORKER} {pool}")

    def _request(self, line: str) -> None:
        assert self.host and self.host.stdin
        with suppress(BrokenPipeError):  # whoever waits for the host next hears that it has stopped
            os.write(self.host.stdin.fileno(), f"{line}\n".encode())

    def _next_event(self) -> Event:
        """Wait until one more engine has started. Raise an error if one fails to, or if the host has ended."""
        assert self.host and self.host.stdout
        line = self.host.stdout.readline()
        if not line:
            raise AdloomError(f"The engines stopped\nSee {self.workspace.log_file}.")
        event = Event.model_validate_json(line)
        if event.error is not None:
            raise AdloomError(f"{event.error}\nSee {self.workspace.log_file}.")
        return event


@contextmanager
def engines_for(project: Project, *, prefect: bool = False, serve: bool = True) -> Iterator[Engines]:
    """Give the engines that this process already uses, else those of this folder's `adloom up`, else new ones.

    New engines have a Prefect server if `prefect` is set. With `serve`, they leave serving to an `adloom up` on
    another machine, if there is one.
    """
    workspace = project.workspace
    if workspace.file in _in_use:
        yield _in_use[workspace.file]
        return
    if addresses := local_up(workspace):
        with _using(Engines(workspace, addresses)) as engines:
            yield engines
        return
    remote_up = any_up(workspace, Registry(workspace)) if serve else None
    with (
        reserved_port(LOOPBACK) as port,
        hosted(project, LOOPBACK, port, prefect=prefect, lasting=False) as (addresses, process),
    ):
        if remote_up:
            addresses = addresses.model_copy(update=remote_up.model_dump(include={"url", "deployment", "key", "ready"}))
        with _using(Engines(workspace, addresses, process)) as engines:
            yield engines


@contextmanager
def engines_up(project: Project, host: str, port: int, *, or_any_port: bool = False) -> Iterator[Engines]:
    """Start the engines of `adloom up`, which other commands find and use once they are published.

    With `or_any_port`, a free port takes the place of one that is in use.
    """
    workspace = project.workspace
    up_file = workspace.state / UP_FILE
    with workspace.lock(UP, busy="`adloom up` is already running for this project."), ExitStack() as held:
        up_file.unlink(missing_ok=True)
        try:
            port = held.enter_context(reserved_port(host, port))
        except OSError as error:
            if not or_any_port:
                message = f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with --port."
                raise UsageError(message) from None
            port = held.enter_context(reserved_port(host, ANY_PORT))
        addresses, process = held.enter_context(hosted(project, host, port, prefect=True, lasting=True))
        with _using(Engines(workspace, addresses, process)) as engines:
            engines.start_serve()
            try:
                yield engines
            finally:
                up_file.unlink(missing_ok=True)


def publish(engines: Engines, registry: Registry, host: str) -> None:
    """Wait for the engines of `adloom up`, and then tell other commands and other machines where they are."""
    addresses = engines.addresses
    engines.wait_for("Serve")
    if addresses.prefect_port:
        engines.wait_for("Prefect")
    with staged(engines.workspace.state / UP_FILE) as draft:
        draft.touch(0o600)  # it holds secrets
        draft.write_text(addresses.model_dump_json(indent=1))
    port = addresses.url.rpartition(":")[2]
    machine = host.replace("0.0.0.0", socket.gethostname())
    UP_URL.write(registry, os.environ.get("ADLOOM_URL") or f"http://{machine}:{port}")


@contextmanager
def _using(engines: Engines) -> Iterator[Engines]:
    """Set this process up to connect to the engines' Ray, and disconnect it when the block ends."""
    addresses = engines.addresses
    os.environ.update(ray_node.job_environment() if addresses.cluster else ray_node.driver_environment(addresses.token))
    _in_use[engines.workspace.file] = engines
    try:
        yield engines
    finally:
        del _in_use[engines.workspace.file]
        if ray := sys.modules.get("ray"):
            ray.shutdown()
