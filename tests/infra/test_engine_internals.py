"""What adloom relies on in Ray and Prefect beyond their public interfaces. After an upgrade, these fail first."""

import json
import re
import subprocess
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray

from adloom.flows.engines import hosting, prefect_processes
from adloom.flows.engines.addresses import Addresses
from adloom.infra import ray_internals, ray_node
from adloom.infra.ray_internals import RayHasChanged
from adloom.serving import shedding

pytestmark = pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecatedSince20")  # from importing Serve

PATCHED = {
    "serve._private.replica": ["add_port_to_grpc_server"],
    "serve._private.haproxy": ["start_metrics_wsgi_server", "HAPROXY_CONFIG_TEMPLATE"],
    "serve._private.api": ["HTTP_PROXY_TIMEOUT"],
    "serve._private.client": ["HTTP_PROXY_TIMEOUT"],
    "serve._private.cluster_node_info_cache": ["RAY_GCS_RPC_TIMEOUT_S"],
    "_private.services": ["start_ray_process", "start_raylet"],
}
PATCHED_NAMES = [(module, name) for module, names in PATCHED.items() for name in names]


def internal(module):
    return import_module(f"ray.{module}")


def patch_everything(folder):
    shedding.on_loopback()
    ray_internals.keep_dashboard_from_probing(folder)
    ray_internals.let_agent_choose_its_port()


@pytest.fixture(autouse=True)
def originals(monkeypatch):
    """Undo each test's patches."""
    values = {(module, name): getattr(internal(module), name) for module, name in PATCHED_NAMES}
    for (module, name), value in values.items():
        monkeypatch.setattr(internal(module), name, value)
    return values


def test_every_patch_applies_to_the_installed_ray(tmp_path, originals):
    patch_everything(tmp_path)
    assert all(getattr(internal(module), name) != value for (module, name), value in originals.items())


@pytest.mark.parametrize(("module", "name"), PATCHED_NAMES)
def test_a_patch_raises_when_its_name_has_moved(tmp_path, monkeypatch, module, name):
    monkeypatch.delattr(internal(module), name)
    with pytest.raises(RayHasChanged, match=name):
        patch_everything(tmp_path)


@pytest.mark.parametrize(
    ("module", "use"),
    [
        ("serve._private.replica", "add_port_to_grpc_server("),
        ("serve._private.haproxy", "start_metrics_wsgi_server("),
        ("dashboard.modules.usage_stats.usage_stats_head", "ray_bootstrap_config"),
        ("_private.node", "start_raylet("),
    ],
)
def test_a_patch_raises_when_ray_no_longer_uses_its_name(tmp_path, monkeypatch, module, use):
    read_text = Path.read_text

    def read_changed(file, **options):
        text = read_text(file, **options)
        return text.replace(use, "") if file.match(module.replace(".", "/") + ".py") else text

    monkeypatch.setattr(Path, "read_text", read_changed)
    with pytest.raises(RayHasChanged, match=module):
        patch_everything(tmp_path)


def test_a_patch_raises_when_a_parameter_or_the_template_has_changed(monkeypatch):
    haproxy = internal("serve._private.haproxy")
    monkeypatch.setattr(haproxy, "HAPROXY_CONFIG_TEMPLATE", "global")
    with pytest.raises(RayHasChanged, match="template"):
        shedding.on_a_cluster()
    monkeypatch.setattr(haproxy, "start_metrics_wsgi_server", lambda port, app, host: None)
    with pytest.raises(RayHasChanged, match="addr"):
        shedding.on_loopback()


@pytest.mark.parametrize("address", ["[::]:0", "0.0.0.0:0"])
def test_serves_two_open_ports_are_asked_for_on_loopback(monkeypatch, address):
    haproxy = internal("serve._private.haproxy")
    monkeypatch.setattr(haproxy, "start_metrics_wsgi_server", lambda port, app, addr="0.0.0.0": addr)
    ray_internals.keep_serve_on_loopback()
    server = SimpleNamespace(add_insecure_port=lambda address: address)
    assert internal("serve._private.replica").add_port_to_grpc_server(server, address) == "127.0.0.1:0"
    assert haproxy.start_metrics_wsgi_server(0, None) == "127.0.0.1"


def test_only_the_dashboard_gets_the_home_in_which_it_probes_no_cloud(tmp_path, monkeypatch):
    services = internal("_private.services")
    monkeypatch.setattr(services, "start_ray_process", lambda command, process_type, env_updates=None: env_updates)
    ray_internals.keep_dashboard_from_probing(tmp_path)
    assert services.start_ray_process([], "dashboard")["HOME"] == str(tmp_path)
    assert services.start_ray_process([], "raylet") is None

    usage = internal("_common.usage.usage_lib")
    probes = []
    monkeypatch.setattr(usage, "get_cloud_from_metadata_requests", lambda: probes.append("probe"))
    usage.get_cluster_config_to_report(str(tmp_path / "ray_bootstrap_config.yaml"))
    assert not probes


def test_a_ray_that_does_not_start_on_loopback_is_stopped(tmp_path, monkeypatch):
    stopped = []
    monkeypatch.setattr(ray, "init", lambda *_, **__: None)
    monkeypatch.setattr(ray, "shutdown", lambda: stopped.append(True))
    monkeypatch.setattr(ray, "get_runtime_context", lambda: SimpleNamespace(gcs_address="elsewhere:6379"))
    with pytest.raises(RayHasChanged, match="not on loopback"):
        ray_node.start_node(tmp_path, shedding.on_loopback)
    assert stopped


@pytest.mark.parametrize("version", [1, 2])
def test_both_autoscalers_are_read(monkeypatch, version):
    schema = internal("autoscaler.v2.schema")
    assert {"instance_id"} <= set(schema.NodeInfo.__dataclass_fields__)
    summary = internal("autoscaler._private.autoscaler").AutoscalerSummary
    assert {"active_nodes", "pending_nodes", "pending_launches"} <= set(summary.__dataclass_fields__)
    status = schema.ClusterStatus(idle_nodes=[SimpleNamespace(instance_id="a")], pending_nodes=["b"])
    report = {"autoscaler_report": {"active_nodes": {"cpu": 1}, "pending_nodes": ["b"]}}
    monkeypatch.setattr(ray, "get_runtime_context", lambda: SimpleNamespace(gcs_address=None))
    monkeypatch.setattr(internal("autoscaler.v2.utils"), "is_autoscaler_v2", lambda: version == 2)
    monkeypatch.setattr(internal("autoscaler.v2.sdk"), "get_cluster_status", lambda _: status)
    monkeypatch.setattr(internal("experimental.internal_kv"), "_internal_kv_get", lambda _: json.dumps(report))
    assert ray_internals.autoscaler_status() == ray_internals.AutoscalerStatus(True, True)


def test_rays_unlisted_command_and_option_exist():
    assert subprocess.run(ray_internals.command_line("health-check", "--help"), capture_output=True).returncode == 0
    assert '"_temp_dir"' in Path(internal("_private.worker").__file__).read_text()


def test_ray_reads_every_variable_that_adloom_sets(tmp_path):
    order = SimpleNamespace(environment={}, serves_on_cluster=False, addresses=SimpleNamespace(token=""), scratch="/")
    variables = [name for name in hosting._host_environment(order, 0) if name.startswith(("RAY_", "SERVE_"))]
    root = Path(ray.__file__).parent
    folders = ("_common", "_private", "dashboard", "serve", "train")
    source = "".join(file.read_text() for folder in folders for file in (root / folder).rglob("*.py"))
    quoted = set(re.findall(r'"(\w+)"', source))
    raylet = (root / "core/src/ray/raylet/raylet").read_bytes()  # whose settings Ray's C++ reads as RAY_<name>
    unread = [name for name in variables if name not in quoted and name.removeprefix("RAY_").encode() not in raylet]
    assert not unread


def test_prefect_knows_every_setting_that_adloom_makes(folder):
    from prefect.settings import Settings
    from prefect.settings.legacy import _get_valid_setting_names

    workspace = folder.configure().project.workspace
    variables = {
        **prefect_processes.prefect_environment(workspace, Addresses(url="", deployment="", prefect_port=1)),
        **prefect_processes.server_settings(workspace, lasting=True),
        **prefect_processes.server_settings(workspace, lasting=False),
        **prefect_processes._DATABASE_TIMEOUTS,
    }
    assert set(variables) - _get_valid_setting_names(Settings) == {"DO_NOT_TRACK"}
