"""The host process. It starts the engines, says when each is ready, and ends them all when its input closes.

The input closes however the owner ends, `kill -9` included, so nothing is left behind.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from ...infra import ray_node
from ...infra.errors import AdloomError
from ...infra.processes import end_processes, led_by
from ...infra.workspace import Workspace
from ...serving import shedding
from .addresses import START_SERVE, START_WORKER, Order
from .prefect_processes import keep_running, start_server, worker_command

LEAVE_CLUSTER_S = 30


class Host:
    def __init__(self, order: Order) -> None:
        self._order, self._scratch, self._workspace = order, Path(order.scratch), Workspace.locate(order.project)
        self._events, self._deployed = os.fdopen(os.dup(1), "w", buffering=1), False
        self._serve_wanted = threading.Event()
        os.dup2(2, 1)

    def run(self) -> None:
        order, cluster = self._order, self._order.addresses.cluster
        threading.Thread(target=self._follow_owner).start()
        if order.addresses.prefect_port:
            threading.Thread(target=self._start, args=("Prefect", self._prefect)).start()
        if self._start("Ray", self._join if cluster else self._own_ray):
            self._serve_wanted.wait()
            self._start("Serve", self._serve)
        threading.Event().wait()

    def _start(self, name: str, engine: Callable[[], Any]) -> bool:
        try:
            self._events.write(json.dumps({name: engine()}) + "\n")
        except Exception as error:
            traceback.print_exc()
            cause = str(error) if isinstance(error, AdloomError) else f"{name} did not start: {error}"
            self._events.write(json.dumps({"error": cause}) + "\n")
            return False
        return True

    def _prefect(self) -> bool:
        start = partial(start_server, self._workspace, self._order.addresses.prefect_port or 0, self._order.lasting)
        server = start()
        if self._order.lasting:
            database = self._workspace.folder("prefect") / "prefect.db"
            threading.Thread(target=keep_running, args=(server, start, database)).start()
        return True

    def _own_ray(self) -> list[str]:
        return [ray_node.start_node(self._scratch, shedding.on_loopback), str(self._scratch)]

    def _join(self) -> list[str]:
        address, folder = str(self._order.addresses.cluster), self._scratch / "node"
        ray_node.join_cluster(address, folder, self._order.environment | ray_node.job_environment())
        return [address, str(folder)]

    def _serve(self) -> bool:
        from ...serving.access import Access
        from ...serving.deployment import Service, deploy

        order, addresses = self._order, self._order.addresses
        if order.serves_on_cluster:
            node = str(self._scratch / "node")
            ray_node.connect(str(addresses.cluster), node, cluster=True, hook=shedding.on_a_cluster)
            threading.Thread(target=_end_with_cluster).start()
        elif addresses.cluster:
            self._own_ray()
        access = Access.from_environment(addresses.key, order.host)
        service = Service(self._workspace, addresses.deployment, order.settings, access, addresses.url, addresses.key)
        deploy(service, order.host, order.port, console=order.lasting, cluster=order.serves_on_cluster)
        self._deployed = True
        return True

    def _start_worker(self, pool: str) -> None:
        environment = {"PREFECT_WORKER_QUERY_SECONDS": "5", **self._order.environment}
        start = partial(subprocess.Popen, worker_command(pool), env=environment, stdin=subprocess.DEVNULL)
        threading.Thread(target=keep_running, args=(start(), start)).start()

    def _follow_owner(self) -> None:
        with os.fdopen(os.dup(0), "rb", buffering=0) as lines:
            for line in lines:
                request, *arguments = line.decode().split()
                {START_SERVE: self._serve_wanted.set, START_WORKER: self._start_worker}[request](*arguments)
        if self._deployed and self._order.serves_on_cluster:  # its replicas would outlive this machine's processes
            from ray import serve

            leaving = threading.Thread(target=serve.shutdown)
            leaving.start()
            leaving.join(LEAVE_CLUSTER_S)
        own = psutil.Process()
        end_processes([process for process in {*own.children(recursive=True), *led_by(own.pid)} if process != own])
        shutil.rmtree(self._scratch, ignore_errors=True)
        os._exit(0)


def _end_with_cluster() -> None:
    ray_node.wait_until_lost()
    print("The Ray cluster's head does not answer.", file=sys.stderr, flush=True)
    os._exit(1)  # the owner ends what is left


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        Host(Order.model_validate_json(sys.stdin.buffer.raw.readline())).run()  # pyright: ignore[reportAttributeAccessIssue]
