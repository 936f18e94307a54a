"""The two Ray Serve applications: scoring replicas under /v1, and the console, which answers everything else."""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx
import psutil
from ray import serve
from ray.exceptions import ActorUnavailableError
from ray.serve.config import BackpressureConfig
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from ..infra.errors import AdloomError
from ..infra.garbage_collection import collect_less_often
from ..infra.processes import yield_to_scoring
from ..infra.ray_deadlines import START_S, lengthen_serve_constants
from ..infra.ray_node import on_this_node
from ..infra.workspace import Workspace
from .access import Access
from .settings import ServingSettings
from .shedding import MAX_ONGOING, MAX_QUEUED

SCORING_APP = "adloom"
CONSOLE_APP = "adloom-console"
_QUIET = {"enable_access_log": False, "log_level": "WARNING"}


@dataclass(frozen=True)
class Service:
    """What is deployed, and how adloom's own processes call it."""

    workspace: Workspace
    deployment: str  # names these replicas in the registry
    settings: ServingSettings
    access: Access
    url: str  # as seen from this machine
    own_key: str = field(repr=False)  # the scoring key of rollouts and of the dashboard


class Replica:
    """Answers the requests under /v1, on one core."""

    def __init__(self, workspace: Workspace, deployment: str, settings: ServingSettings, access: Access) -> None:
        collect_less_often()
        # Imported here, so that the process that deploys this class does not load torch.
        import torch

        from .endpoints.api import Api
        from .replica.versions import Versions

        torch.set_num_threads(1)
        self._versions = Versions(workspace.on_this_node(), deployment, settings)
        self._versions.follow()
        self._api = Api(self._versions, access)
        sys.setswitchinterval(0.0005)  # the longest that a background thread can then hold a request up

    async def __call__(self, request: Request) -> Response:
        return await self._api(request)

    def __del__(self) -> None:
        """Serve calls this once the replica has drained."""
        if versions := getattr(self, "_versions", None):
            versions.stop()


@serve.ingress()
class ConsoleReplica:
    """Serves the dashboard, in a process that has no torch and gives way to scoring."""

    def __init__(self, service: Service) -> None:
        collect_less_often()
        from .dashboard.console import Console

        yield_to_scoring(psutil.Process())
        self._console = Console(service.workspace, service.deployment, service.access, service.url, service.own_key)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        """Serve calls this after the constructor, for the application that takes this replica's requests."""
        return self._console.app


def deploy(service: Service, host: str, port: int, *, console: bool, cluster: bool) -> None:
    """Deploy the applications, and return once they answer on the port. Ray must be connected."""
    lengthen_serve_constants()
    # gRPC gives the proxy 20 seconds to accept a connection, with no setting for more. Serve's controller has started
    # by then, and sees to the proxy, so it is enough to wait for the answers below.
    with suppress(ActorUnavailableError):
        serve.start(http_options={"host": host, "port": port}, logging_config=_QUIET)
    if others := set(serve.status().applications) - {SCORING_APP, CONSOLE_APP}:
        raise AdloomError(f'Ray Serve already runs "{min(others)}" on this cluster, and adloom needs its routes.')
    targets = [_scoring_target(service, on_cluster=cluster)]
    if console:
        targets.append(_console_target(service))
    serve.run_many(targets)
    _await_answer(service, "/v1/models")
    if console:
        _await_answer(service, "/healthz")


def _scoring_target(service: Service, *, on_cluster: bool) -> serve.RunTarget:
    replicas = service.settings.replicas
    scaling: dict[str, Any]
    if replicas.min == replicas.max:
        scaling = {"num_replicas": replicas.min}
    else:
        bounds = {"min_replicas": replicas.min, "max_replicas": replicas.max, "target_ongoing_requests": 2}
        scaling = {"autoscaling_config": bounds}
    deployment: Any = serve.deployment(
        Replica,
        name="scoring",
        # On a laptop, a reserved CPU would leave training waiting for ever. On a cluster, it spreads the replicas.
        ray_actor_options={"num_cpus": 1 if on_cluster else 0},
        max_ongoing_requests=MAX_ONGOING,
        max_queued_requests=MAX_QUEUED,
        backpressure_config=BackpressureConfig(retry_after_s=1),
        health_check_period_s=1,
        graceful_shutdown_wait_loop_s=0.1,
        logging_config=_QUIET,
        **scaling,
    )
    application = deployment.bind(service.workspace, service.deployment, service.settings, service.access)
    return serve.RunTarget(application, name=SCORING_APP, route_prefix="/v1")


def _console_target(service: Service) -> serve.RunTarget:
    deployment: Any = serve.deployment(
        ConsoleReplica,
        name="console",
        # Serve runs a proxy on each node that has a replica, so this also puts the port on this machine.
        ray_actor_options=on_this_node(),
        max_ongoing_requests=MAX_ONGOING,  # HAProxy's limits are the same for both applications
        logging_config=_QUIET,
    )
    return serve.RunTarget(deployment.bind(service), name=CONSOLE_APP, route_prefix="/")


def _await_answer(service: Service, path: str) -> None:
    """Wait for a real answer, since Serve counts an application as ready before HAProxy has surely reloaded."""
    deadline = time.monotonic() + START_S
    with httpx.Client(headers={"Authorization": f"Bearer {service.own_key}"}, trust_env=False) as client:
        while time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if client.get(service.url + path).is_success:
                    return
            time.sleep(0.1)
    raise AdloomError(f"Ray Serve started, but {service.url}{path} did not answer within {START_S} seconds.")
