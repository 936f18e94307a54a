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

from ...infra.ports import listen_on_reserved
from ...infra.processes import yield_to_scoring
from ...infra.workspace import Workspace

QUIET_PREFECT = {"PREFECT_SERVER_ANALYTICS_ENABLED": "false", "DO_NOT_TRACK": "1"}
RESTART_S = 5
_TEMPORARY = {"PREFECT_UI_ENABLED": "0", "PREFECT__SERVER_EPHEMERAL": "1"}
# The server gives up on its database after 5 and 10 seconds, which a busy machine can miss.
_PATIENT = {"PREFECT_SERVER_DATABASE_CONNECTION_TIMEOUT": "60", "PREFECT_SERVER_DATABASE_TIMEOUT": "60"}
_UNUSED_SERVICES = ("TRIGGERS", "PAUSE_EXPIRATIONS", "REPOSSESSOR", "CLEANUP_RECONCILER", "LATE_RUNS")


def quiet_prefect() -> None:
    """Call before Prefect is imported. What the user has set stays."""
    os.environ.update({**QUIET_PREFECT, **os.environ})


def server_environment(workspace: Workspace, port: int, password: str) -> dict[str, str]:
    """For adloom's own server, and for its clients."""
    return QUIET_PREFECT | {
        "PREFECT_HOME": str(workspace.folder("prefect")),
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_API_AUTH_STRING": password,
        "PREFECT_SERVER_API_AUTH_STRING": password,
    }


def start_server(workspace: Workspace, port: int, lasting: bool) -> subprocess.Popen[bytes]:
    """Start the server on a reserved port, and wait until it answers. Only a `lasting` one has a UI and a scheduler."""
    command = [sys.executable, "-P", "-m", "uvicorn", "--factory", "prefect.server.api.server:create_app"]
    command += ["--log-level", "error"]
    settings = {
        "PREFECT_UI_STATIC_DIRECTORY": str(workspace.folder("prefect", "ui")),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_UI_API_URL": "/api",
        "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
        **{f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in _UNUSED_SERVICES},
    }
    environment = {**_PATIENT, **os.environ, "PREFECT__SERVER_FINAL": "1", **(settings if lasting else _TEMPORARY)}
    # Two servers that migrate one database at once corrupt it.
    with workspace.lock("prefect"), httpx.Client(trust_env=False) as client:
        with listen_on_reserved("127.0.0.1", port) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # uvicorn takes `--fd` for a Unix socket
            command += ["--fd", str(listener.fileno())]
            server = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, pass_fds=[listener.fileno()])
        while server.poll() is None:
            with contextlib.suppress(httpx.TransportError):
                if client.get(f"http://127.0.0.1:{port}/api/health").is_success:
                    return server
            time.sleep(0.2)
    raise RuntimeError(f"its server exited with status {server.returncode}")


def worker_command(pool: str) -> list[str]:
    options = ["--pool", pool, "--type", "process", "--install-policy", "never"]
    return [sys.executable, "-P", "-m", "prefect", "--no-prompt", "worker", "start", *options]


def keep_running(
    process: subprocess.Popen[bytes], start: Callable[[], subprocess.Popen[bytes]], database: Path | None = None
) -> None:
    """Without its server or its worker, every schedule would stop without a word. Both yield to scoring.

    A server whose `database` is deleted is started again too, since it makes its tables only as it starts.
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
