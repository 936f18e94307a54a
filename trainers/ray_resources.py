"""Finds Ray Train's workers a device: asks a cluster for the nodes that it lacks, and tries a GPU before using it."""

import time

import ray
from ray.exceptions import RayError
from ray.util.placement_group import placement_group, remove_placement_group

from ..infra import progress
from ..infra.errors import AdloomError, UsageError
from ..infra.ray_internals import autoscaler_status
from .loop.device import Device, first_sentence, probe_gpu, require_setting
from .settings import Training

WAIT_FOR_WORKERS_S = 900  # a GPU machine can take ten minutes to boot and pull its image
WAIT_FOR_A_START_S = 120  # while no node is on its way. One that is only restarting comes back unannounced
AUTOSCALER_ANSWERS_S = 20  # it looks at what is asked for every five seconds
POLL_S = 0.5


def choose_device_on_ray(settings: Training, *, reserved_cpus: int, can_grow: bool) -> Device:
    """Choose the workers' device, and return once Ray has room for them. Ray Train itself would wait for ever.

    `reserved_cpus` are those that serving holds. `can_grow` is true of a cluster, which nodes may join.
    """
    device = Device()
    if settings.device == "cuda" or (settings.device == "auto" and _total("GPU")):
        _require("GPU", settings.workers, reserved=0, can_grow=can_grow)
        device = require_setting(settings.device, _probe())
    elif settings.device == "auto" and can_grow and _has_autoscaler():
        device = _gpu_from_autoscaler(settings.workers)
    if device.kind == "cpu":
        _require("CPU", settings.workers, reserved=reserved_cpus, can_grow=can_grow)
    return device


def _require(resource: str, workers: int, *, reserved: int, can_grow: bool) -> None:
    """Make sure that Ray has one "CPU" or "GPU" for each worker, or say why it has not."""
    needed = workers + reserved
    if can_grow and _total(resource) < needed:
        progress.say(f"  Asking the Ray cluster for {needed} {resource}(s). It has {_total(resource)}.")
        _ask_for(resource, needed, patience_s=WAIT_FOR_A_START_S)
    total = _total(resource)
    if total >= needed:
        return
    serving = f", of which serving may take {reserved}" if reserved else ""
    problem = f"train asks for {workers} {resource} worker(s), and Ray has {total} {resource}s{serving}."
    if can_grow and autoscaler_status().is_starting_nodes:
        raise AdloomError(f"{problem} Its new nodes did not start in {WAIT_FOR_WORKERS_S} s. See `ray status`.")
    if can_grow:
        problem += " The cluster was asked for more, and started none."
    raise UsageError(f"{problem} Change train.workers or train.device.")


def _gpu_from_autoscaler(workers: int) -> Device:
    """Ask for GPUs, since an autoscaler does not tell which machines it could start."""
    progress.say("  Asking the Ray cluster's autoscaler for a GPU. `train.device: cpu` skips this.")
    _ask_for("GPU", workers, patience_s=AUTOSCALER_ANSWERS_S)
    gpus = _total("GPU")
    if gpus >= workers:
        return _probe()
    if gpus or autoscaler_status().is_starting_nodes:
        return Device(gpu_fault=f"the cluster started {gpus} of the {workers} that it was asked for")
    return Device()


def _ask_for(resource: str, count: int, *, patience_s: float) -> None:
    """Wait until the cluster has that many, busy or not: for `patience_s`, or longer while it is starting nodes.

    A placement group is a demand that autoscalers act on. Unlike `request_resources`, it replaces no one else's
    demand, and it ends with this process.
    """
    demand = placement_group([{resource: 1}] * count)
    started = time.monotonic()
    try:
        while _total(resource) < count:
            limit_s = WAIT_FOR_WORKERS_S if autoscaler_status().is_starting_nodes else patience_s
            time.sleep(POLL_S)
            if time.monotonic() > started + limit_s:
                return
    finally:
        remove_placement_group(demand)


def _total(resource: str) -> int:
    return int(ray.cluster_resources().get(resource, 0))


def _has_autoscaler() -> bool:
    return autoscaler_status().manages_nodes


def _probe() -> Device:
    """Try a GPU in a task that holds one, since Ray also counts cards that torch cannot use."""
    task = ray.remote(num_cpus=0, num_gpus=1, max_retries=0)(_probe_held_card)
    try:
        return ray.get(task.remote())
    except RayError as error:  # a broken driver can end the process
        return Device(gpu_fault=first_sentence(error))


def _probe_held_card() -> Device:
    return probe_gpu(card_expected=True)
