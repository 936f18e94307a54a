"""Training's demands on a real Ray cluster that has no workers. Its one GPU exists only in Ray's count."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

from adloom.infra.ray_node import node_environment

SCRIPT = Path(__file__).parents[1] / "support" / "scaling_cluster.py"


def given_to_training(kind, *devices):
    with tempfile.TemporaryDirectory() as scratch:  # pytest's paths are too long for Ray's sockets
        environment = os.environ | node_environment(secrets.token_hex(16), Path(scratch))
        environment["AUTOSCALER_UPDATE_INTERVAL_S"] = "1"
        command = [sys.executable, SCRIPT, scratch, kind, *devices]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")], done.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="the cluster's GPU would be a real one")
@pytest.mark.parametrize("autoscaler", ["v1", "v2"])
def test_auto_wakes_the_gpu_group_and_then_the_cpu_group_when_torch_cannot_use_the_card(autoscaler):
    (auto, cuda), _ = given_to_training(autoscaler, "auto", "cuda")
    assert (auto["gpus"], auto["cpus"]) == (1, 2)
    assert auto["chosen"].startswith("the CPU, because torch cannot use the GPU")
    assert cuda["chosen"].startswith("train.device is cuda, but torch cannot use the GPU")


def test_a_cluster_that_cannot_grow_is_waited_for_until_a_deadline_and_auto_asks_it_for_no_gpu():
    (auto, cuda), said = given_to_training("fixed", "auto", "cuda")
    assert "1 CPU worker(s), and Ray has 0 CPUs" in auto["chosen"] and "started none" in auto["chosen"]
    assert "1 GPU worker(s), and Ray has 0 GPUs" in cuda["chosen"]
    assert "autoscaler" not in said
