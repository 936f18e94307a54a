"""Decides which device Ray Train's workers use, and checks that Ray has room for them."""

import ray
from ray.exceptions import RayError

from ..infra.errors import UsageError
from .loop.device import Device, first_sentence, probe_gpu, require_setting
from .settings import Training


def choose_device_on_ray(settings: Training, *, reserved_cpus: int) -> Device:
    """Ray counts cards that torch may be unable to use, so a task that holds one tries it first."""
    resources = ray.cluster_resources()
    cpus = int(resources.get("CPU", 0))
    gpus = int(resources.get("GPU", 0))
    device = Device()
    if settings.device != "cpu" and gpus:
        device = require_setting(settings.device, _probe())
    use_gpu = settings.device == "cuda" or device.kind == "cuda"
    if settings.workers > (gpus if use_gpu else cpus - reserved_cpus):
        serving = f", of which serving may take {reserved_cpus}," if reserved_cpus else ""
        raise UsageError(
            f"train asks for {settings.workers} {'GPU' if use_gpu else 'CPU'} worker(s), and Ray has {cpus} CPUs"
            f"{serving} and {gpus} GPUs. Change train.workers or train.device."
        )
    return device


def _probe() -> Device:
    task = ray.remote(num_cpus=0, num_gpus=1, max_retries=0)(_probe_held_card)
    try:
        return ray.get(task.remote())
    except RayError as error:  # a broken driver can end the process
        return Device(gpu_fault=first_sentence(error))


def _probe_held_card() -> Device:
    return probe_gpu(card_expected=True)
