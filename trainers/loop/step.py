"""One optimizer step: eager on a CPU, and compiled and captured as one graph on CUDA."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..models.click import ClickNetwork
from ..models.network import Network
from ..settings import Training
from . import workers
from .feed import Batch
from .optimizer import Optimizer
from .precision import has_bfloat16

WARM_UP_STEPS = 3  # before a capture, so that compilation and the optimizer's state are done with


def summed_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Log loss, summed over rows and labels."""
    return nn.functional.binary_cross_entropy_with_logits(logits.float(), batch.targets, batch.weights, reduction="sum")


class Step:
    def __init__(self, network: Network, optimizer: Optimizer, settings: Training) -> None:
        self.network, self.optimizer, self.device = network, optimizer, network.bias.device
        self.mixed = has_bfloat16(self.device)
        # Dropping negatives multiplies the odds by 1/rate. Allowing for that here keeps the network calibrated.
        self.shift = -math.log(settings.negative_rate)

    def __call__(self, batch: Batch) -> None:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed, cache_enabled=False):
            logits = self.network(*batch.inputs)
        summed_loss(logits + self.shift, batch).backward()
        self.optimizer.step()


class CapturedStep:
    """Replays a full batch's step as one CUDA graph: at these sizes, launches cost more than arithmetic."""

    def __init__(self, step: Step, batch_size: int) -> None:
        self.step, self.batch_size, self.warmed = step, batch_size, 0
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        self.static: Batch | None = None
        network = step.network
        self.compiled = torch.compile(network.dense, dynamic=False) if isinstance(network, ClickNetwork) else None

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
                self._compiled_step(batch)
            torch.cuda.current_stream().wait_stream(self.stream)
        else:
            numeric, ids, targets, weights = (tensor.clone() for tensor in _tensors(batch))
            self.static = Batch(batch.inputs._replace(numeric=numeric, ids=ids), targets, weights)
            with torch.cuda.graph(self.graph, stream=self.stream):
                self._compiled_step(self.static)
            self.graph.replay()  # a capture records the step without running it

    def _compiled_step(self, batch: Batch) -> None:
        """Evaluation and short batches stay eager, which spares a compilation for each of their shapes."""
        network = self.step.network
        if self.compiled:
            vars(network)["dense"] = self.compiled
        self.step(batch)
        vars(network).pop("dense", None)


def make_step(
    network: Network, optimizer: Optimizer, settings: Training, fixed_shapes: bool
) -> Callable[[Batch], None]:
    step = Step(network, optimizer, settings)
    if network.bias.is_cuda and fixed_shapes and workers.count() == 1:
        assert settings.batch_size
        return CapturedStep(step, settings.batch_size)
    return step


def _tensors(batch: Batch) -> tuple[Tensor, ...]:
    return batch.inputs.numeric, batch.inputs.ids, batch.targets, batch.weights
