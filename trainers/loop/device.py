"""Decides where to train, by trying a small computation on the GPU."""

import os
import warnings
from pathlib import Path

import torch

from ...infra.errors import UsageError
from ..summary import Device

DRIVER_CARDS = Path("/proc/driver/nvidia/gpus")  # NVIDIA's Linux driver keeps a folder here for each card


def choose_device(setting: str) -> Device:
    """Choose this machine's device for a value of `train.device`."""
    if setting == "cpu":
        return Device()
    return require_setting(setting, probe_gpu(card_expected=_driver_lists_a_card()))


def require_setting(setting: str, found: Device) -> Device:
    """Return what a probe found, unless `train.device` demands a GPU and there is no usable one."""
    if setting != "cuda" or found.kind == "cuda":
        return found
    problem = f"cannot use the GPU ({found.gpu_fault})" if found.gpu_fault else "sees no GPU"
    raise UsageError(
        f"train.device is cuda, but torch {problem}. "
        "Install a CUDA build of torch that suits the card and its driver, or use `device: auto`."
    )


def probe_gpu(*, card_expected: bool) -> Device:
    """Return the GPU if it computes, and otherwise the CPU, with the reason if the machine has a card.

    `torch.cuda.is_available` is not enough. It is true for a card that torch has no kernels for, and with an old
    driver it is false and only warns.
    """
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            if torch.cuda.is_available():
                _compute_on_gpu()
                return Device(kind="cuda", card=torch.cuda.get_device_name())
        except Exception as error:  # torch raises several unrelated types while it starts CUDA
            return Device(gpu_fault=first_sentence(error))
    if warned:
        return Device(gpu_fault=first_sentence(warned[0].message))
    if not card_expected:
        return Device()
    if not torch.backends.cuda.is_built():
        return Device(gpu_fault=f"torch {torch.__version__} is built without CUDA")
    return Device(gpu_fault="CUDA finds no device")


def first_sentence(problem: object) -> str:
    """Give the start of one of torch's errors or warnings, which run to many lines."""
    lines = str(problem).strip().splitlines() or [type(problem).__name__]
    return lines[0].split(". ")[0].rstrip(".")


def _compute_on_gpu() -> None:
    """Use one of torch's own kernels and one of cuBLAS. Reading the result brings out errors, which CUDA defers."""
    ones = torch.ones(8, 8, device="cuda")
    (ones @ ones).sum().item()


def _driver_lists_a_card() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and any(DRIVER_CARDS.glob("*"))
