"""Starts a host process, with ports and secrets of its own, and makes sure that nothing of it is left afterwards."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...infra import ray_node
from ...infra.errors import UsageError
from ...infra.ports import LOOPBACK, reserved_port
from ...infra.processes import end_processes, led_by
from ...infra.registry.locks import UP
from ...infra.workspace import Workspace
from ..project.settings import Project
from .addresses import Addresses
from .messages import Order
from .prefect_processes import prefect_environment


@contextmanager
def hosted(
    project: Project, host: str, port: int, *, prefect: bool, lasting: bool
) -> Iterator[tuple[Addresses, subprocess.Popen[str]]]:
    """Run a host process until the block ends. The caller has reserved Serve's `port`."""
    workspace = project.workspace
    if workspace.ray_address:
        require_shared_services(project)
    starts_prefect = prefect and not os.environ.get("PREFECT_API_URL")
    with reserved_port(LOOPBACK) as prefect_port, reserved_port(host) as fallback_port:
        addresses = Addresses(
            url=f"http://{host.replace('0.0.0.0', LOOPBACK)}:{port}",
            deployment=UP if lasting else secrets.token_hex(8),
            key=secrets.token_hex(32),
            # Ray reads its token once per process, so a second set of engines must keep the first one's.
            token=os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
            cluster=workspace.ray_address,
            prefect_port=prefect_port if starts_prefect else None,
            prefect_password=f"adloom:{secrets.token_hex(16)}",
        )
        settings = project.settings.serving
        if not lasting:  # one replica is enough to try a rollout on
            settings = settings.model_copy(update={"replicas": type(settings.replicas)()})
        order = Order(
            project=str(workspace.file),
            scratch=tempfile.mkdtemp(prefix="adloom-", dir="/tmp"),  # TMPDIR may be too long for Ray's sockets
            addresses=addresses,
            settings=settings,
            host=host,
            port=port,
            lasting=lasting,
            environment=os.environ | prefect_environment(workspace, addresses),
        )
        with _host_process(workspace, order, _host_environment(order, fallback_port)) as process:
            yield addresses, process


def require_shared_services(project: Project) -> None:
    """Check that the registry, the artifacts and the online features are where a cluster's nodes can reach them."""
    workspace = project.workspace
    is_local = {
        "ADLOOM_DATABASE_URL": workspace.uses_sqlite,
        "ADLOOM_ARTIFACTS": workspace.has_own_artifacts,
        "ADLOOM_REDIS_URL": project.settings.features and not workspace.redis_url,
    }
    if missing := [variable for variable in is_local if is_local[variable]]:
        raise UsageError(
            f"RAY_ADDRESS names a cluster, whose nodes cannot read this project's .adloom. Set {', '.join(missing)} "
            "and run `adloom move`, or unset RAY_ADDRESS."
        )


def _host_environment(order: Order, fallback_port: int) -> dict[str, str]:
    environment = dict(order.environment)
    environment.pop("RAY_ADDRESS", None)  # the order says which Ray to use
    if order.serves_on_cluster:
        return environment | ray_node.job_environment()
    environment |= ray_node.host_environment(order.addresses.token, Path(order.scratch))
    # Serve's own proxy takes the requests that HAProxy has no replica for. On its default port, which they would
    # share, two projects on one machine would answer each other's requests.
    environment["RAY_SERVE_FALLBACK_PROXY_HTTP_PORT"] = str(fallback_port)
    return environment


@contextmanager
def _host_process(workspace: Workspace, order: Order, environment: dict[str, str]) -> Iterator[subprocess.Popen[str]]:
    with workspace.log_file.open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.host"],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            cwd=order.scratch,
            start_new_session=True,  # Ctrl-C reaches the owner alone, which then closes things in order
        )
    with process:
        assert process.stdin
        try:
            print(order.model_dump_json(), file=process.stdin, flush=True)
            yield process
        finally:
            process.stdin.close()  # which tells the host to end everything
            process.wait()
            end_processes(led_by(process.pid))  # what a host that was itself killed has left
            shutil.rmtree(order.scratch, ignore_errors=True)
