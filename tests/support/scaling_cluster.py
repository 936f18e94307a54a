"""A Ray cluster on loopback that starts with no workers. Its autoscaler is Ray's, and launches nodes as processes.

Run it as a script, in `node_environment`: `scaling_cluster.py SCRATCH KIND DEVICE...`, where KIND is "v1", "v2" or
"fixed". For each value of `train.device` in turn, it prints a line of JSON with what training would be given.
"""

import json
import os
import sys
import time
from pathlib import Path

import psutil
import ray
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray.autoscaler._private.fake_multi_node import node_provider as fake

from adloom.infra.errors import AdloomError
from adloom.infra.processes import end_processes
from adloom.infra.ray_node import free_port
from adloom.trainers import ray_resources
from adloom.trainers.settings import Training

OBJECT_STORE = 80 << 20


def autoscaling_config(scratch, port):
    """The GPU exists only in Ray's count."""

    def group(most, **resources):
        resources["object_store_memory"] = OBJECT_STORE
        return {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": most}

    # Ray's wheel lacks a file that the provider type "fake_multinode" needs.
    provider = {"type": "external", "module": f"{fake.__name__}.FakeMultiNodeProvider"}
    provider |= {"gcs_address": f"127.0.0.1:{port}", "use_node_id_as_ip": True, "launch_multiple": True}
    provider |= {"disable_node_updaters": True, "disable_launch_config_check": True}
    groups = {fake.FAKE_HEAD_NODE_TYPE: group(0, CPU=0), "cpu": group(1, CPU=2), "gpu": group(1, CPU=0, GPU=1)}
    config = {
        "cluster_name": "scaling",
        "max_workers": 2,
        "provider": provider,
        "available_node_types": groups,
        "head_node_type": fake.FAKE_HEAD_NODE_TYPE,
        "upscaling_speed": 1.0,
        "idle_timeout_minutes": 60,
        "file_mounts_sync_continuously": False,
    }
    config |= {key: {} for key in ("docker", "auth", "file_mounts")}
    commands = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    config |= {f"{name}_commands": [] for name in commands}
    config |= {key: [] for key in ("cluster_synced_files", "rsync_exclude", "rsync_filter")}
    (scratch / "cluster.json").write_text(json.dumps(config))
    return str(scratch / "cluster.json")


def main(scratch, kind, *devices):
    port = free_port()
    options = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0, "include_dashboard": False}
    if kind == "fixed":
        ray_resources.WAIT_FOR_A_START_S = 2
    else:
        ray_resources.AUTOSCALER_ANSWERS_S = 300  # these nodes start inside the autoscaler's turn, unannounced
        os.environ["RAY_FAKE_CLUSTER"] = "1"
        os.environ["RAY_CLOUD_INSTANCE_ID"] = os.environ["RAY_OVERRIDE_NODE_ID_FOR_TESTING"] = fake.FAKE_HEAD_NODE_ID
        os.environ["RAY_enable_autoscaler_v2"] = str(int(kind == "v2"))  # noqa: SIM112
        options["autoscaling_config"] = autoscaling_config(Path(scratch), port)
    # Ray's own `AutoscalingCluster` would begin by stopping every Ray on the machine.
    head = RayParams(
        num_cpus=0, num_gpus=0, object_store_memory=OBJECT_STORE, temp_dir=scratch, gcs_server_port=port, **options
    )
    node = Node(head, head=True, shutdown_at_exit=False)
    ray.init(node.gcs_address, log_to_driver=False, _temp_dir=scratch)
    deadline = time.monotonic() + 300
    while kind != "fixed" and not ray_resources._has_autoscaler():  # it has yet to make its first report
        assert time.monotonic() < deadline, "the autoscaler never reported"
        time.sleep(0.5)
    for device in devices:
        try:
            chosen = str(ray_resources.choose_device_on_ray(Training(device=device), reserved_cpus=1, can_grow=True))
        except AdloomError as error:
            chosen = str(error)
        resources = ray.cluster_resources()
        print(json.dumps({"chosen": chosen, "cpus": resources.get("CPU", 0), "gpus": resources.get("GPU", 0)}))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    finally:
        sys.stdout.flush()
        end_processes(psutil.Process().children(recursive=True))
