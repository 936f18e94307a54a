"""Every use of a name that Ray keeps private. Each is here because Ray has no public way to do the same.

A patch of a name that Ray no longer uses would do nothing, without a word, and some of these keep ports closed. So
each patch first checks that it will act, and raises `RayHasChanged` if not. After an upgrade of Ray,
tests/infra/test_engine_internals.py says which ones need mending.
"""

import inspect
import json
import site
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from .errors import AdloomError
from .ports import LOOPBACK

_CLUSTER_CONFIG_FILE = "ray_bootstrap_config.yaml"


class RayHasChanged(AdloomError):
    """The installed Ray differs from the one that a patch was written for."""

    @classmethod
    def because(cls, difference: str) -> "RayHasChanged":
        return cls(f"adloom cannot use this version of Ray: {difference}. Install the version that adloom requires.")


@dataclass(frozen=True)
class AutoscalerStatus:
    """What a cluster's autoscaler says of itself."""

    manages_nodes: bool  # a cluster of fixed size runs an autoscaler too, which only watches
    is_starting_nodes: bool


def init(address: str, *, folder: str | Path, **options: Any) -> None:
    """Call `ray.init`, for the node that keeps its sockets and logs in `folder`."""
    import ray

    ray.init(address, _temp_dir=str(folder), **options)


def command_line(*arguments: str) -> list[str]:
    """Spell a `ray` command so that it runs in this Python, whose scripts may not be on the PATH."""
    return [sys.executable, "-P", "-m", "ray.scripts.scripts", *arguments]


def keep_serve_on_loopback() -> None:
    """Bind to loopback the two ports that Serve would open on every interface. Call it in each of Serve's processes.

    They are each replica's gRPC port, and the port of HAProxy's metrics.
    """
    add_port = _require("serve._private.replica", "add_port_to_grpc_server", parameters=("server", "address"))
    start_metrics = _require("serve._private.haproxy", "start_metrics_wsgi_server", parameters=("port", "app", "addr"))

    def add_loopback_port(server: Any, address: str) -> int:
        port = address.rpartition(":")[2]
        return add_port(server, f"{LOOPBACK}:{port}")

    def start_metrics_on_loopback(port: int, app: Any, addr: str = "", **options: Any) -> Any:
        return start_metrics(port, app, addr=LOOPBACK, **options)

    _patch("serve._private.replica", "add_port_to_grpc_server", add_loopback_port)
    _patch("serve._private.haproxy", "start_metrics_wsgi_server", start_metrics_on_loopback)


def set_serve_deadlines(*, proxy_start_s: float, gcs_answer_s: float) -> None:
    """Set, in this process, the deadlines for which Serve has no setting."""
    _patch("serve._private.api", "HTTP_PROXY_TIMEOUT", proxy_start_s)
    _patch("serve._private.client", "HTTP_PROXY_TIMEOUT", proxy_start_s)
    _patch("serve._private.cluster_node_info_cache", "RAY_GCS_RPC_TIMEOUT_S", gcs_answer_s)


def edit_haproxy_template(replacements: dict[str, str]) -> None:
    """Replace the first occurrence of each text in the template from which Serve writes HAProxy's configuration."""
    template = _require("serve._private.haproxy", "HAPROXY_CONFIG_TEMPLATE")
    for old, new in replacements.items():
        if old not in template:
            raise RayHasChanged.because(f'its template for HAProxy lacks "{old.strip()}"')
        template = template.replace(old, new, 1)
    _patch("serve._private.haproxy", "HAPROXY_CONFIG_TEMPLATE", template)


def home_without_cloud_probe(folder: Path) -> dict[str, str]:
    """Make `folder` a HOME in which Ray's dashboard process calls no cloud metadata address, and give its variables.

    That process asks which cloud it is on before it reads its usage-stats flag, unless HOME holds a cluster's config.
    """
    _require_mention("dashboard.modules.usage_stats.usage_stats_head", f"~/{_CLUSTER_CONFIG_FILE}")
    (folder / _CLUSTER_CONFIG_FILE).write_text("{}")
    return {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}  # the latter finds `pip install --user`


def keep_dashboard_from_probing(folder: Path) -> None:
    """Give the dashboard process of the next `init` a `home_without_cloud_probe`.

    Ray's other processes keep the user's HOME, with its ~/.pgpass and its AWS logins.
    """
    start_process = _require(
        "_private.services", "start_ray_process", parameters=("command", "process_type", "env_updates")
    )
    dashboard = _require("_private.ray_constants", "PROCESS_TYPE_DASHBOARD")
    start_dashboard = inspect.getsource(_require("_private.services", "start_api_server"))
    if "start_ray_process(" not in start_dashboard or "PROCESS_TYPE_DASHBOARD" not in start_dashboard:
        raise RayHasChanged.because("it starts its dashboard in another way")
    home = home_without_cloud_probe(folder)

    def start_without_probe(command: list[str], process_type: str, **options: Any) -> Any:
        if process_type == dashboard:
            options["env_updates"] = (options.get("env_updates") or {}) | home
        return start_process(command, process_type, **options)

    _patch("_private.services", "start_ray_process", start_without_probe)


def let_agent_choose_its_port() -> None:
    """Have the next `init` give its node's agent any free port. By default, every Ray on a machine wants the same."""
    start_raylet = _require("_private.services", "start_raylet", parameters=("dashboard_agent_listen_port",))

    def start_on_any_port(*arguments: Any, **options: Any) -> Any:
        options["dashboard_agent_listen_port"] = 0
        return start_raylet(*arguments, **options)

    _patch("_private.services", "start_raylet", start_on_any_port, used_in="_private.node")


def autoscaler_status() -> AutoscalerStatus:
    """Read what `ray status` prints from, for either of Ray's two autoscalers. Ray must be connected."""
    import ray

    is_version_2 = _require("autoscaler.v2.utils", "is_autoscaler_v2")
    if is_version_2():
        get_cluster_status = _require("autoscaler.v2.sdk", "get_cluster_status")
        status = get_cluster_status(ray.get_runtime_context().gcs_address)
        return AutoscalerStatus(
            manages_nodes=any(node.instance_id for node in (*status.active_nodes, *status.idle_nodes)),
            is_starting_nodes=bool(status.pending_launches or status.pending_nodes),
        )
    read_key = _require("experimental.internal_kv", "_internal_kv_get")
    stored = read_key(_require("_private.ray_constants", "DEBUG_AUTOSCALING_STATUS"))
    report = json.loads(stored or "{}").get("autoscaler_report", {})
    return AutoscalerStatus(
        # An autoscaler that only watches knows no node's type, and makes up a name for it.
        manages_nodes=any(not node_type.startswith("node_") for node_type in report.get("active_nodes", ())),
        is_starting_nodes=bool(report.get("pending_launches") or report.get("pending_nodes")),
    )


def _require(module: str, name: str, *, parameters: tuple[str, ...] = ()) -> Any:
    """Give a name of the module `ray.<module>`. If it is a function, it must take these `parameters`."""
    try:
        value = getattr(import_module(f"ray.{module}"), name)
    except (ImportError, AttributeError) as error:
        raise RayHasChanged.because(f"ray.{module}.{name} is gone") from error
    for parameter in parameters:
        if parameter not in inspect.signature(value).parameters:
            raise RayHasChanged.because(f'ray.{module}.{name} no longer takes "{parameter}"')
    return value


def _patch(module: str, name: str, value: object, *, used_in: str | None = None) -> None:
    """Replace a name of `ray.<module>`, which that module, or else the module `used_in`, must still use."""
    _require(module, name)
    if used_in:
        _require_mention(used_in, f"{module}.{name}")
    else:
        _require_mention(module, name, times=2)  # once where it is defined or imported
    setattr(import_module(f"ray.{module}"), name, value)


def _require_mention(module: str, text: str, *, times: int = 1) -> None:
    """Check that the source of `ray.<module>` holds a text, without importing that module."""
    import ray

    file = Path(ray.__file__).parent.joinpath(*module.split(".")).with_suffix(".py")
    if not file.is_file() or file.read_text(encoding="utf-8").count(text) < times:
        raise RayHasChanged.because(f"ray.{module} no longer uses {text}")
