"""The Ray Serve application: one deployment that serves every model, and swaps versions inside its replicas."""

from ray import serve
from starlette.requests import Request
from starlette.responses import Response

from ..infra.workspace import Workspace


class Replica:
    def __init__(self, workspace: Workspace, deployment: str) -> None:
        # Imported here, so that the process that deploys this class does not load torch.
        import torch

        from .endpoints.api import Api
        from .replica.versions import Versions

        torch.set_num_threads(1)
        versions = Versions(workspace, deployment)
        versions.follow()
        self._api = Api(versions)

    async def __call__(self, request: Request) -> Response:
        return await self._api(request)


def deploy(workspace: Workspace, deployment: str, host: str, port: int, replicas: int) -> None:
    """Ray must be connected. `deployment` names these replicas in the registry."""
    quiet = {"enable_access_log": False, "log_level": "WARNING"}
    serve.start(http_options={"host": host, "port": port}, logging_config=quiet)
    application = serve.deployment(
        Replica,
        name="adloom",
        num_replicas=replicas,
        ray_actor_options={"num_cpus": 0},  # else training would wait for ever on a small machine
        max_ongoing_requests=64,
        max_queued_requests=64,
        health_check_period_s=1,
        graceful_shutdown_wait_loop_s=0.1,
        logging_config=quiet,
    )
    serve.run(application.bind(workspace, deployment), name="adloom")  # pyright: ignore[reportFunctionMemberAccess]
