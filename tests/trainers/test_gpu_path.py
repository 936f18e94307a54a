"""The parts of a GPU's step that a CPU can run too. `test_cuda.py` has those that need a GPU."""

import copy
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from shapes import shape_of, training

from adloom.features.rows import Examples, Ragged, Rows
from adloom.trainers.loop import fit, step
from adloom.trainers.loop.adam import Adam
from adloom.trainers.loop.feed import Feed
from adloom.trainers.loop.fit import Trainer
from adloom.trainers.models.layers import Logit
from adloom.trainers.tasks import TASKS

CLICK = TASKS["click"]
SHAPE = shape_of("deepfm", 4, hidden=(8,), buckets=[16], categorical=[5])
SETTINGS = training(epochs=1, batch_size=300, learning_rate=0.01, table_learning_rate=0.01, device="cpu")


@pytest.fixture
def examples():
    random = np.random.default_rng(0)
    numbers = random.random((900, 1), np.float32)
    clicked = random.random(900) < numbers[:, 0]
    labels = Ragged.of_lengths(clicked, np.zeros(clicked.sum(), np.int32), np.ones(clicked.sum(), np.float32))
    return Examples(Rows(numbers, random.integers(5, size=(900, 1), dtype=np.int32)), labels, np.ones(900, np.float32))


@pytest.fixture(autouse=True)
def forget_compilations():
    yield
    torch.compiler.reset()


def compile_as_on_a_gpu(monkeypatch):
    def make_step(task, network, optimizer, settings, *, fixed_shapes, may_compile):
        return (step.CompiledStep if may_compile else step.TrainingStep)(task, network, optimizer, settings)

    monkeypatch.setattr(fit, "make_step", make_step)
    monkeypatch.setattr(fit, "LEAST_STEPS_TO_COMPILE", 0)


def test_without_a_c_compiler_it_trains_uncompiled_and_says_so(folder, clicks, monkeypatch, tmp_path):
    folder.model(clicks(1000)).train("train.device=cpu")
    compile_as_on_a_gpu(monkeypatch)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    with torch._inductor.config.patch({"cpp.cxx": (str(tmp_path / "no-compiler"),)}):
        assert folder.train("train.device=cpu").outcome == "trained"
    line = next(entry.result for entry in folder.registry.run(2).steps if entry.title == "Training")
    assert "uncompiled, because torch.compile failed (No working C++ compiler found" in line
    assert "compiler" in folder.load().bundle.manifest.lineage.device.compile_fault
    assert (folder.load(version=2).predict(clicks(50)) == folder.load(version=1).predict(clicks(50))).all()


def test_a_backward_pass_that_cannot_be_compiled_leaves_no_trace_in_the_weights(examples, monkeypatch):
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    def failing(graph, inputs):
        raise RuntimeError("Failed to find C compiler. Please specify via CC environment variable.")

    eager = Trainer(CLICK, SHAPE, SETTINGS, examples, examples)
    list(eager.epochs())
    backend = aot_autograd(fw_compiler=lambda graph, inputs: make_boxed_func(graph), bw_compiler=failing)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    compile_as_on_a_gpu(monkeypatch)
    trainer = Trainer(CLICK, SHAPE, SETTINGS, examples, examples)
    list(trainer.epochs())
    assert trainer.device.compile_fault == "Failed to find C compiler"
    torch.testing.assert_close(trainer.state()["network"], eager.state()["network"], rtol=0, atol=0)


def test_compiled_autodis_has_the_float32_gradients_of_the_eager_step(examples, monkeypatch):
    monkeypatch.setattr(step, "has_bfloat16", lambda device: True)
    monkeypatch.setattr(Logit, "forward", torch.nn.Linear.forward)  # which rounds alike in both steps
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    batch = next(Feed(examples, 1, 300, torch.device("cpu")).in_order())
    gradients = []
    for kind in (step.TrainingStep, step.CompiledStep):
        trainer = Trainer(CLICK, SHAPE, SETTINGS, examples, examples)
        taken = kind(CLICK, trainer._network, trainer._optimizer, SETTINGS)
        taken.find_gradients(batch)
        assert taken.compile_fault is None
        gradients.append({name: weight.grad for name, weight in taken.network.numeric.named_parameters()})
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-6)  # bfloat16 rounds to 4e-3


def test_adam_takes_the_steps_of_torchs_optimizer():
    torch.manual_seed(0)
    ours = [torch.randn(3, 2), torch.randn(4)]
    theirs = copy.deepcopy(ours)
    rules = Adam(ours, rate=0.1, decay=0.5), torch.optim.AdamW(theirs, lr=0.1, weight_decay=0.5)
    for turn in range(5):
        gradients = torch.randn(3, 2), torch.randn(4) if turn % 2 else None
        for weights, rule in zip((ours, theirs), rules, strict=True):
            weights[0].grad, weights[1].grad = gradients
            rule.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(("least_steps", "expected"), [(3, True), (4, False)])
def test_a_step_is_compiled_only_if_an_epoch_is_long_enough(examples, monkeypatch, least_steps, expected):
    compile_as_on_a_gpu(monkeypatch)
    monkeypatch.setattr(fit, "LEAST_STEPS_TO_COMPILE", least_steps)
    assert isinstance(Trainer(CLICK, SHAPE, SETTINGS, examples, examples)._step, step.CompiledStep) == expected


BARE_HOST = """
import runpy, sys
for name in "numba llvmlite scipy polars pandas pyarrow pydantic safetensors msgspec ray rich yaml sklearn".split():
    sys.modules[name] = None
sys.argv = ["gpu", "--rows", "4096"]
runpy.run_module("benchmarks.gpu", run_name="__main__")
"""


def test_the_gpu_benchmark_runs_with_torch_and_numpy_alone():
    checkout = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", BARE_HOST], cwd=checkout, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "| adloom, deepfm |" in done.stdout
