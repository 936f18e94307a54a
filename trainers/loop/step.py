"""One optimizer step: eager on a CPU, and captured as one graph on CUDA, where it may be compiled first."""

import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from ..models.click import ClickNetwork
from ..models.inputs import Inputs
from ..models.network import Network
from ..settings import Training
from . import workers
from .device import first_sentence
from .feed import Batch
from .optimizer import Optimizer
from .precision import has_bfloat16

COMPILE_OPTIONS: dict[str, Any] = {"combo_kernels": True}  # small independent kernels are launched as one
WARM_UP_STEPS = 3  # before a capture, so that compilation and the optimizer's state are done with


def summed_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Log loss, summed over rows and labels."""
    return nn.functional.binary_cross_entropy_with_logits(logits.float(), batch.targets, batch.weights, reduction="sum")


class TrainingStep:
    compile_fault: str | None = None  # why a step that was to be compiled is not

    def __init__(self, network: Network, optimizer: Optimizer, settings: Training) -> None:
        self.network, self.optimizer, self.device = network, optimizer, network.bias.device
        self.mixed = has_bfloat16(self.device)
        # Dropping negatives multiplies the odds by 1/rate. Allowing for that here keeps the network calibrated.
        self.shift = -math.log(settings.negative_rate)

    def __call__(self, batch: Batch) -> None:
        self.find_gradients(batch)
        self.optimizer.step()

    def find_gradients(self, batch: Batch) -> None:
        self.loss(self.network, batch.inputs, batch).backward()

    def loss(self, forward: Callable[..., Tensor], inputs: tuple[Any, ...], batch: Batch) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed, cache_enabled=False):
            logits = forward(*inputs)
        return summed_loss(logits + self.shift, batch)


class CompiledStep(TrainingStep):
    """Compiles a click network's dense part and its update, for full batches. If that fails, it goes on uncompiled.

    Evaluation and short batches stay eager, which spares a compilation for each of their shapes.
    """

    def __init__(self, network: ClickNetwork, optimizer: Optimizer, settings: Training) -> None:
        super().__init__(network, optimizer, settings)
        self._batch_size = settings.batch_size
        self._clicks = network
        self._compile = cache(_compile)  # on first use, since that can fail too

    def __call__(self, batch: Batch) -> None:
        if len(batch.targets) != self._batch_size:
            TrainingStep.find_gradients(self, batch)
            self.optimizer.step()
            return
        self.find_gradients(batch)
        self.optimizer.step(self._update_dense)

    def find_gradients(self, batch: Batch) -> None:
        def compiled() -> None:
            numeric, ids, lists = batch.inputs
            keyed = self._clicks.embed_keys(ids, lists)
            # The autocast is inside what is compiled. Around it, it would reach the backward pass of float32 layers.
            self._compile(self.loss)(self._clicks.dense, (numeric, keyed), batch).backward()

        if not self._succeeds(compiled):
            self.network.zero_grad()  # the backward pass is compiled last, and may have begun
            super().find_gradients(batch)

    def _update_dense(self) -> None:
        if not self._succeeds(lambda: self._compile(self.optimizer.update_dense)()):
            self.optimizer.update_dense()

    def _succeeds(self, compiled: Callable[[], None]) -> bool:
        """Call compiled code, unless some has failed before, and say whether it ran."""
        if self.compile_fault:
            return False
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "TensorFloat32")  # torch's advice would round AutoDis's products
                compiled()
        except Exception as error:  # such as for want of a C compiler. Any other fault recurs in the eager step
            self.compile_fault = first_sentence(getattr(error, "inner_exception", error))
        return not self.compile_fault


class CapturedStep:
    """Replays a full batch's step as one CUDA graph: at these sizes, launches cost more than arithmetic."""

    def __init__(self, step: TrainingStep, batch_size: int) -> None:
        self.step, self.batch_size, self.warmed = step, batch_size, 0
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        self.static: Batch | None = None

    @property
    def compile_fault(self) -> str | None:
        return self.step.compile_fault

    def __call__(self, batch: Batch) -> None:
        if len(batch.targets) != self.batch_size:
            self.step(batch)
        elif self.static is not None:
            self.static.inputs.ids.copy_(batch.inputs.ids)
            torch._foreach_copy_(_floats(self.static), _floats(batch))  # one launch, for tensors of one type
            self.graph.replay()
        elif self.warmed < WARM_UP_STEPS:
            self.warmed += 1
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.step(batch)
            torch.cuda.current_stream().wait_stream(self.stream)
        else:
            numeric, targets, weights = (tensor.clone() for tensor in _floats(batch))
            self.static = Batch(Inputs(numeric, batch.inputs.ids.clone()), targets, weights)
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.step(self.static)
            self.graph.replay()  # a capture records the step without running it


def make_step(
    network: Network, optimizer: Optimizer, settings: Training, *, fixed_shapes: bool, may_compile: bool
) -> TrainingStep | CapturedStep:
    assert settings.batch_size
    if not (network.bias.is_cuda and fixed_shapes and workers.count() == 1):
        return TrainingStep(network, optimizer, settings)
    if may_compile and isinstance(network, ClickNetwork):
        return CapturedStep(CompiledStep(network, optimizer, settings), settings.batch_size)
    return CapturedStep(TrainingStep(network, optimizer, settings), settings.batch_size)


def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, options=COMPILE_OPTIONS)


def _floats(batch: Batch) -> list[Tensor]:
    return [batch.inputs.numeric, batch.targets, batch.weights]
