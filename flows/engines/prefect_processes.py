"""Prefect's server and worker, as adloom starts them."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import httpx
import psutil

from ...infra.ports import LOOPBACK, listen_on_reserved
from ...infra.processes import yield_to_scoring
from ...infra.workspace import Workspace
from .addresses import Addresses

QUIET_PREFECT = {"PREFECT_SERVER_ANALYTICS_ENABLED": "false", "DO_NOT_TRACK": "1"}
RESTART_S = 5  # between the end of a process and the start of the next
# The server gives up on its database after 5 and 10 seconds, which a busy machine can miss.
_DATABASE_TIMEOUTS = {"PREFECT_SERVER_DATABASE_CONNECTION_TIMEOUT": "60", "PREFECT_SERVER_DATABASE_TIMEOUT": "60"}
_UNUSED_SERVICES = ("TRIGGERS", "PAUSE_EXPIRATIONS", "REPOSSESSOR", "CLEANUP_RECONCILER", "LATE_RUNS")


def quiet_prefect() -> None:
    """Turn off Prefect's analytics, unless the user has set them. Call this before Prefect is imported."""
    os.environ.update({**QUIET_PREFECT, **os.environ})


def prefect_environment(workspace: Workspace, addresses: Addresses) -> dict[str, str]:
    """Give the variables for Prefect's clients, and for adloom's own server if these engines have one."""
    if not addresses.prefect_port:
        return QUIET_PREFECT
    return QUIET_PREFECT | {
        "PREFECT_HOME": str(workspace.folder("prefect")),
        "PREFECT_API_URL": f"http://{LOOPBACK}:{addresses.prefect_port}/api",
        "PREFECT_API_AUTH_STRING": addresses.prefect_password,
        "PREFECT_SERVER_API_AUTH_STRING": addresses.prefect_password,
    }


def start_server(workspace: Workspace, port: int, *, lasting: bool) -> subprocess.Popen[bytes]:
    """Start the server on a reserved port, and wait until it answers. Only a `lasting` one has a UI and a scheduler."""
    factory = "lasting_server" if lasting else "temporary_server"
    command = [sys.executable, "-P", "-m", "uvicorn", "--factory", f"{__package__}.prefect_server:{factory}"]
    command += ["--log-level", "error"]
    environment = {**_DATABASE_TIMEOUTS, **os.environ, **server_settings(workspace, lasting=lasting)}
    # Two servers that migrate one database at once corrupt it.
    with workspace.lock("prefect"), httpx.Client(trust_env=False) as client:
        with listen_on_reserved(LOOPBACK, port) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # uvicorn takes `--fd` for a Unix socket
            command += ["--fd", str(listener.fileno())]
            server = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, pass_fds=[listener.fileno()])
        while server.poll() is None:
            with contextlib.suppress(httpx.TransportError):
                if client.get(f"http://{LOOPBACK}:{port}/api/health").is_success:
                    return server
            time.sleep(0.2)
    raise RuntimeError(f"its server exited with status {server.returncode}")


def server_settings(workspace: Workspace, *, lasting: bool) -> dict[str, str]:
    """Give the variables that turn off what adloom does not use of Prefect's server."""
    if not lasting:
        return {"PREFECT_UI_ENABLED": "0"}
    return {
        "PREFECT_UI_STATIC_DIRECTORY": str(workspace.folder("prefect", "ui")),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_UI_API_URL": "/api",
        "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
        **{f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in _UNUSED_SERVICES},
    }


def worker_command(pool: str) -> list[str]:
    """Spell the command of a worker that runs each of a pool's flow runs in a new process."""
    options = ["--pool", pool, "--type", "process", "--install-policy", "never"]
    return [sys.executable, "-P", "-m", "prefect", "--no-prompt", "worker", "start", *options]


def keep_running(
    process: subprocess.Popen[bytes], start: Callable[[], subprocess.Popen[bytes]], database: Path | None = None
) -> None:
    """Start Prefect's server or worker again whenever it ends, since every schedule would stop without a word.

    It runs at a lower priority than scoring. A server whose `database` is deleted is started again too, since it makes
    its tables only as it starts.
    """
    while True:
        with contextlib.suppress(psutil.Error):
            yield_to_scoring(psutil.Process(process.pid))
        if database:
            _end_once_deleted(process, database)
        process.wait()
        time.sleep(RESTART_S)
        with contextlib.suppress(RuntimeError, OSError):
            process = start()


def _end_once_deleted(server: subprocess.Popen[bytes], database: Path) -> None:
    opened = _inode_of(database)
    while server.poll() is None:
        if _inode_of(database) != opened:
            server.kill()
        time.sleep(1)


def _inode_of(file: Path) -> int | None:
    with contextlib.suppress(FileNotFoundError):
        return file.stat().st_ino
    return None
