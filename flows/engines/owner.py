"""Finds the engines that `adloom up` keeps running, or starts a host for as long as they are needed."""

import json
import logging
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ...infra.errors import AdloomError, UsageError
from ...infra.ray_node import driver_environment, free_port, node_environment
from ...infra.storage import staged
from ...infra.workspace import Workspace
from .processes import end_processes, led_by

QUIET_PREFECT = {"PREFECT_SERVER_ANALYTICS_ENABLED": "false", "DO_NOT_TRACK": "1"}
UP_LOCK, UP_FILE = "up", "up.json"

_current: dict[Path, "Engines"] = {}


@dataclass
class Addresses:
    url: str
    deployment: str  # names this Serve's replicas in the registry
    token: str = field(repr=False)
    prefect_port: int | None
    ready: dict[str, Any]  # by engine; Ray's entry is its address


@dataclass
class Engines:
    workspace: Workspace
    addresses: Addresses
    host: subprocess.Popen[str] | None = None  # None when `adloom up` owns them

    def wait_for(self, engine: str) -> Any:
        """Engines start in the background, so that they overlap with the first steps."""
        ready = self.addresses.ready
        while engine not in ready:
            assert self.host and self.host.stdout
            event = json.loads(self.host.stdout.readline() or '{"error": "The engines stopped"}')
            if "error" in event:
                raise AdloomError(f"{event['error']}\nSee {self.workspace.log_file}.")
            ready.update(event)
        return ready[engine]

    def connect_ray(self) -> None:
        address = self.wait_for("Ray")
        import ray

        if not ray.is_initialized():
            ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)

    def prefect_environment(self) -> dict[str, str]:
        port, token = self.addresses.prefect_port, self.addresses.token
        if not port:
            return QUIET_PREFECT
        return QUIET_PREFECT | {
            "PREFECT_HOME": str(self.workspace.folder("prefect")),
            "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
            "PREFECT_API_AUTH_STRING": f"adloom:{token}",
            "PREFECT_SERVER_API_AUTH_STRING": f"adloom:{token}",
        }


@contextmanager
def engines_for(workspace: Workspace, *, prefect: bool = False, replicas: int = 1) -> Iterator[Engines]:
    """Those of this process, else those of a running `adloom up`, else new ones until the block ends."""
    if workspace.file in _current:
        yield _current[workspace.file]
    elif addresses := running_addresses(workspace):
        with _used(Engines(workspace, addresses)) as engines:
            yield engines
    else:
        with _hosted(workspace, "127.0.0.1", free_port(), prefect, replicas) as engines:
            yield engines


@contextmanager
def engines_up(workspace: Workspace, host: str, port: int, replicas: int) -> Iterator[Engines]:
    """New engines, which other commands find and use once they are all ready."""
    record = workspace.state / UP_FILE
    with workspace.lock(UP_LOCK, busy="`adloom up` is already running for this project."):
        record.unlink(missing_ok=True)
        try:
            socket.create_server((host, port)).close()
        except OSError as error:
            raise UsageError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with --port.") from None
        with _hosted(workspace, host, port, True, replicas) as engines:
            try:
                yield engines
            finally:
                record.unlink(missing_ok=True)


def publish(engines: Engines) -> None:
    for engine in ("Serve", "Prefect") if engines.addresses.prefect_port else ("Serve",):
        engines.wait_for(engine)
    with staged(engines.workspace.state / UP_FILE) as draft:
        draft.touch(0o600)
        draft.write_text(json.dumps(asdict(engines.addresses)))


def running_addresses(workspace: Workspace) -> Addresses | None:
    record = workspace.state / UP_FILE
    return Addresses(**json.loads(record.read_text())) if record.exists() and workspace.is_locked(UP_LOCK) else None


@contextmanager
def _used(engines: Engines) -> Iterator[Engines]:
    os.environ.update(driver_environment(engines.addresses.token))
    _current[engines.workspace.file] = engines
    try:
        yield engines
    finally:
        del _current[engines.workspace.file]
        if ray := sys.modules.get("ray"):
            ray.shutdown()


@contextmanager
def _hosted(workspace: Workspace, host: str, port: int, prefect: bool, replicas: int) -> Iterator[Engines]:
    scratch = Path(tempfile.mkdtemp(prefix="adloom-", dir="/tmp"))  # TMPDIR may be too long for Ray's sockets
    prefect_port = free_port() if prefect and not os.environ.get("PREFECT_API_URL") else None
    url = f"http://{'127.0.0.1' if host == '0.0.0.0' else host}:{port}"
    # Ray reads its token once per process, so a second set of engines must keep the first one's.
    token = os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)
    engines = Engines(workspace, Addresses(url, secrets.token_hex(8), token, prefect_port, {}))
    with workspace.log_file.open("ab") as log:
        engines.host = process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.host"],
            env=os.environ | node_environment(token, scratch) | engines.prefect_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            cwd=scratch,
            start_new_session=True,  # Ctrl-C reaches the owner alone, which then closes things in order
        )
    plan = {"project": str(workspace.file), "scratch": str(scratch), "host": host, "port": port, "replicas": replicas}
    plan |= {"deployment": engines.addresses.deployment, "prefect_port": prefect_port}
    with process:
        assert process.stdin
        try:
            print(json.dumps(plan), file=process.stdin, flush=True)
            with _used(engines):
                yield engines
        finally:
            process.stdin.close()
            process.wait()
            end_processes(led_by(process.pid))  # what a host that was itself killed has left
            shutil.rmtree(scratch, ignore_errors=True)
