"""The host process. It starts the engines, says when each is ready, and ends them all when its input closes.

The input closes however the owner ends, `kill -9` included, so nothing is left behind.
"""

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
from typing import Any, BinaryIO

import psutil

from ...infra import ray_node
from ...infra.errors import AdloomError
from ...infra.processes import end_processes, led_by
from ...infra.workspace import Workspace
from ...serving import shedding
from .addresses import EngineName
from .messages import START_SERVE, START_WORKER, Event, Order
from .prefect_processes import keep_running, start_server, worker_command

LEAVE_CLUSTER_S = 30  # for Serve to remove its replicas


class Host:
    """Carries out an order, and then the owner's requests."""

    def __init__(self, order: Order, requests: BinaryIO) -> None:
        self._order = order
        self._requests = requests
        self._scratch = Path(order.scratch)
        self._workspace = Workspace.locate(order.project)
        self._serve_wanted = threading.Event()
        self._deployed = False
        # Only events may reach the owner. Whatever else is printed goes to the log, as errors do.
        self._events = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def run(self) -> None:
        """Start the engines. This never returns: `_end_everything` ends the process."""
        addresses = self._order.addresses
        threading.Thread(target=self._follow_owner).start()
        if addresses.prefect_port:
            threading.Thread(target=self._start, args=("Prefect", self._start_prefect)).start()
        if self._start("Ray", self._join_cluster if addresses.cluster else self._start_own_ray):
            self._serve_wanted.wait()
            self._start("Serve", self._start_serve)
        threading.Event().wait()

    def _start(self, engine: EngineName, start: Callable[[], Any]) -> bool:
        """Start one engine, tell the owner how that went, and say whether it has started."""
        try:
            event = Event(engine=engine, entry=start())
        except Exception as error:
            traceback.print_exc()
            cause = str(error) if isinstance(error, AdloomError) else f"{engine} did not start: {error}"
            event = Event(engine=engine, error=cause)
        self._events.write(event.model_dump_json() + "\n")
        return event.error is None

    def _start_prefect(self) -> bool:
        order = self._order
        assert order.addresses.prefect_port
        start = partial(start_server, self._workspace, order.addresses.prefect_port, lasting=order.lasting)
        server = start()
        if order.lasting:
            database = self._workspace.folder("prefect") / "prefect.db"
            threading.Thread(target=keep_running, args=(server, start, database)).start()
        return True

    def _start_own_ray(self) -> list[str]:
        address = ray_node.start_node(self._scratch, hook=shedding.on_loopback)
        return [address, str(self._scratch)]

    def _join_cluster(self) -> list[str]:
        address = str(self._order.addresses.cluster)
        folder = self._scratch / "node"
        ray_node.join_cluster(address, folder, self._order.environment | ray_node.job_environment())
        return [address, str(folder)]

    def _start_serve(self) -> bool:
        from ...serving.access import Access
        from ...serving.deployment import Service, deploy

        order = self._order
        addresses = order.addresses
        hook = shedding.on_a_cluster if order.serves_on_cluster else shedding.on_loopback
        # Where the hook fails in one of Serve's processes, Ray only starts another. Here, the owner hears why.
        hook()
        if order.serves_on_cluster:
            ray_node.connect(str(addresses.cluster), str(self._scratch / "node"), cluster=True, hook=hook)
            threading.Thread(target=_end_with_cluster).start()
        elif addresses.cluster:
            self._start_own_ray()
        service = Service(
            workspace=self._workspace,
            deployment=addresses.deployment,
            settings=order.settings,
            access=Access.from_environment(addresses.key, order.host),
            url=addresses.url,
            own_key=addresses.key,
        )
        deploy(service, order.host, order.port, console=order.lasting, cluster=order.serves_on_cluster)
        self._deployed = True
        return True

    def _start_worker(self, pool: str) -> None:
        environment = {"PREFECT_WORKER_QUERY_SECONDS": "5", **self._order.environment}
        start = partial(subprocess.Popen, worker_command(pool), env=environment, stdin=subprocess.DEVNULL)
        threading.Thread(target=keep_running, args=(start(), start)).start()

    def _follow_owner(self) -> None:
        for line in self._requests:
            request, _, argument = line.decode().strip().partition(" ")
            if request == START_SERVE:
                self._serve_wanted.set()
            elif request == START_WORKER:
                self._start_worker(pool=argument)
        self._end_everything()

    def _end_everything(self) -> None:
        if self._deployed and self._order.serves_on_cluster:  # its replicas would outlive this machine's processes
            from ray import serve

            leaving = threading.Thread(target=serve.shutdown)
            leaving.start()
            leaving.join(LEAVE_CLUSTER_S)
        host = psutil.Process()
        others = {*host.children(recursive=True), *led_by(host.pid)} - {host}
        end_processes(list(others))
        shutil.rmtree(self._scratch, ignore_errors=True)
        os._exit(0)


def _end_with_cluster() -> None:
    ray_node.wait_until_lost()
    print("The Ray cluster's head does not answer.", file=sys.stderr, flush=True)
    os._exit(1)  # the owner ends what is left


def main() -> None:
    # A thread blocks on this for good, so it is not `sys.stdin`, whose lock a library may want.
    lines = os.fdopen(os.dup(sys.stdin.fileno()), "rb", buffering=0)
    with suppress(KeyboardInterrupt):
        order = Order.model_validate_json(lines.readline())
        Host(order, requests=lines).run()


if __name__ == "__main__":
    main()
