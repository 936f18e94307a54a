"""Choosing the device. There is no GPU here: torch is real, and only what the hardware would answer is faked."""

import warnings

import pytest
import torch

from adloom.infra.errors import UsageError
from adloom.trainers.loop import device
from adloom.trainers.loop.device import Device, choose_device

OLD_DRIVER = "CUDA initialization: The NVIDIA driver on your system is too old (found version 11040)"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


def old_driver(monkeypatch, tmp_path):
    def is_available():
        warnings.warn(f"{OLD_DRIVER}. Please update your GPU driver.", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    return OLD_DRIVER


def old_card(monkeypatch, tmp_path):
    def start_cuda():
        raise RuntimeError(f"{NO_KERNEL}\nCUDA kernel errors might be asynchronously reported.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "_lazy_init", start_cuda)
    return NO_KERNEL


def cpu_build(monkeypatch, tmp_path):
    (tmp_path / "0000:01:00.0").mkdir()
    monkeypatch.setattr(device, "DRIVER_CARDS", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    return f"torch {torch.__version__} is built without CUDA"


def training_line(folder):
    return next(step.result for step in folder.registry.run(1).steps if step.title == "Training")


@pytest.mark.skipif(torch.cuda.is_available(), reason="a working GPU cannot be faked away once CUDA has started")
@pytest.mark.parametrize("host", [old_driver, old_card, cpu_build])
def test_a_card_that_torch_cannot_use_is_named_and_recorded_or_refused(folder, clicks, monkeypatch, tmp_path, host):
    fault = host(monkeypatch, tmp_path)
    assert folder.model(clicks(600)).train().outcome == "trained"
    assert training_line(folder).endswith(f"on the CPU, because torch cannot use the GPU ({fault})")
    assert folder.load().bundle.manifest.lineage.device == Device(kind="cpu", gpu_fault=fault)
    with pytest.raises(UsageError) as refusal:
        choose_device("cuda")
    assert fault in str(refusal.value)
    assert choose_device("cpu") == Device()


def test_a_run_probes_once_and_a_machine_without_a_card_gets_no_complaint(folder, clicks, monkeypatch, tmp_path):
    probes = []
    probe = device.probe_gpu
    monkeypatch.setattr(device, "probe_gpu", lambda **options: probes.append(options) or probe(**options))
    monkeypatch.setattr(device, "DRIVER_CARDS", tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    folder.model(clicks(600)).train("train.refit=true")
    assert training_line(folder).endswith("on the CPU")
    assert len(probes) == 1


def test_a_card_that_computes_is_chosen_by_name(monkeypatch):
    ones = torch.ones
    monkeypatch.setattr(torch, "ones", lambda *size, device: ones(*size))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "NVIDIA L4")
    assert str(choose_device("auto")) == str(choose_device("cuda")) == "the GPU (NVIDIA L4)"
