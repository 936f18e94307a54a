"""The host process. It starts the engines, says when each is ready, and ends them all when its input closes.

The input closes however the owner ends, `kill -9` included, so nothing is left behind.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx
import psutil

from ...infra.ray_node import start_node
from ...infra.workspace import Workspace
from .processes import end_processes


def main() -> None:
    plan = json.loads(sys.stdin.readline())
    workspace, scratch = Workspace.locate(plan["project"]), Path(plan["scratch"])
    events = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def start(name: str, engine: Callable[[], Any]) -> None:
        try:
            events.write(json.dumps({name: engine()}) + "\n")
        except Exception as error:
            traceback.print_exc()
            events.write(json.dumps({"error": f"{name} did not start: {error}"}) + "\n")

    def close_with_owner() -> None:
        while os.read(0, 1):
            pass
        end_processes(psutil.Process().children(recursive=True))
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)

    def serve() -> bool:
        from ...serving.deployment import deploy

        deploy(workspace, plan["deployment"], plan["host"], plan["port"], plan["replicas"])
        return True

    threading.Thread(target=close_with_owner).start()
    if port := plan["prefect_port"]:
        threading.Thread(target=start, args=("Prefect", lambda: _start_prefect(workspace, port))).start()
    start("Ray", lambda: start_node(scratch))
    start("Serve", serve)
    threading.Event().wait()


def _start_prefect(workspace: Workspace, port: int) -> bool:
    command = [sys.executable, "-m", "uvicorn", "--factory", "prefect.server.api.server:create_app"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--log-level", "error"]
    temporary = {"PREFECT_UI_ENABLED": "0", "PREFECT__SERVER_EPHEMERAL": "1", "PREFECT__SERVER_FINAL": "1"}
    # Two servers that migrate one database at once corrupt it.
    with workspace.lock("prefect"), httpx.Client(trust_env=False) as client:
        server = subprocess.Popen(command, env=os.environ | temporary, stdin=subprocess.DEVNULL)
        while server.poll() is None:
            with contextlib.suppress(httpx.TransportError):
                if client.get(f"http://127.0.0.1:{port}/api/health").is_success:
                    return True
            time.sleep(0.2)
    raise RuntimeError(f"its server exited with status {server.returncode}")


if __name__ == "__main__":
    main()
