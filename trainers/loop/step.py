"""One optimizer step: eager on a CPU, and compiled and captured as one graph on CUDA."""

import math

import torch
import torch._functorch.config
from torch import Tensor, nn

from ..models.click import ClickNetwork
from ..models.network import Network
from ..settings import Training
from . import workers
from .device import first_sentence
from .feed import Batch
from .optimizer import Optimizer
from .precision import has_bfloat16

WARM_UP_STEPS = 3  # before a capture, so that compilation and the optimizer's state are done with


def summed_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Log loss, summed over rows and labels."""
    return nn.functional.binary_cross_entropy_with_logits(logits.float(), batch.targets, batch.weights, reduction="sum")


class Step:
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
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed, cache_enabled=False):
            logits = self.network(*batch.inputs)
        summed_loss(logits + self.shift, batch).backward()


class CompiledStep(Step):
    """Compiles the dense part of a click network, for full batches. If that fails, it goes on uncompiled.

    Evaluation and short batches stay eager, which spares a compilation for each of their shapes.
    """

    def __init__(self, network: ClickNetwork, optimizer: Optimizer, settings: Training) -> None:
        super().__init__(network, optimizer, settings)
        self._batch_size = settings.batch_size
        self._dense = network.dense
        self._compiled = None

    def find_gradients(self, batch: Batch) -> None:
        if self.compile_fault or len(batch.targets) != self._batch_size:
            super().find_gradients(batch)
            return
        try:
            self._find_gradients_compiled(batch)
        except Exception as error:  # such as for want of a C compiler. Any other fault recurs in the eager step
            self.compile_fault = first_sentence(getattr(error, "inner_exception", error))
            self.network.zero_grad()  # the backward pass is compiled last, and may have begun
            super().find_gradients(batch)

    def _find_gradients_compiled(self, batch: Batch) -> None:
        self._compiled = self._compiled or torch.compile(self._dense, dynamic=False)
        vars(self.network)["dense"] = self._compiled
        try:
            # By default torch compiles the whole backward pass under autocast, even that of a float32 layer.
            with torch._functorch.config.patch(backward_pass_autocast="off"):  # pyright: ignore[reportAttributeAccessIssue]
                super().find_gradients(batch)
        finally:
            del vars(self.network)["dense"]


class CapturedStep:
    """Replays a full batch's step as one CUDA graph: at these sizes, launches cost more than arithmetic."""

    def __init__(self, step: Step, batch_size: int) -> None:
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
            for static, fresh in zip(_tensors(self.static), _tensors(batch), strict=True):
                static.copy_(fresh)
            self.graph.replay()
        elif self.warmed < WARM_UP_STEPS:
            self.warmed += 1
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.step(batch)
            torch.cuda.current_stream().wait_stream(self.stream)
        else:
            numeric, ids, targets, weights = (tensor.clone() for tensor in _tensors(batch))
            self.static = Batch(batch.inputs._replace(numeric=numeric, ids=ids), targets, weights)
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.step(self.static)
            self.graph.replay()  # a capture records the step without running it


def make_step(
    network: Network, optimizer: Optimizer, settings: Training, *, fixed_shapes: bool, may_compile: bool
) -> Step | CapturedStep:
    assert settings.batch_size
    if not (network.bias.is_cuda and fixed_shapes and workers.count() == 1):
        return Step(network, optimizer, settings)
    if may_compile and isinstance(network, ClickNetwork):
        return CapturedStep(CompiledStep(network, optimizer, settings), settings.batch_size)
    return CapturedStep(Step(network, optimizer, settings), settings.batch_size)


def _tensors(batch: Batch) -> tuple[Tensor, ...]:
    return batch.inputs.numeric, batch.inputs.ids, batch.targets, batch.weights
