"""One optimizer step: eager on a CPU, and compiled and captured as one graph on CUDA."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..models.autodis import AutoDis
from ..models.click import ClickNetwork
from ..models.network import Network
from ..settings import Training
from . import workers
from .feed import Batch
from .tables import TouchedRows

REFERENCE_COUNT = 100  # a segment model's id that is this common has a penalty of exactly `l2`
WARM_UP_STEPS = 3  # before a capture, so that compilation and the optimizer's state are done with


def summed_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Log loss, summed over rows and labels."""
    return nn.functional.binary_cross_entropy_with_logits(logits.float(), batch.targets, batch.weights, reduction="sum")


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


class Step:
    def __init__(self, network: Network, settings: Training, counts: Tensor, rows: float) -> None:
        """`counts` is how often an epoch meets each id, and `rows` is the length of an epoch."""
        self.network, self.device = network, counts.device
        penalty = (settings.l2 or 0) / counts.clamp(min=1)
        if not isinstance(network, ClickNetwork):
            # A common key speaks of few of the many labels, so most of its weights should be nearer to zero.
            penalty *= (counts.clamp(min=1) / REFERENCE_COUNT).sqrt()
        self.tables = [
            TouchedRows(module, settings.table_learning_rate or 0, penalty)
            for module in network.modules()
            if isinstance(module, nn.Embedding | nn.EmbeddingBag)
        ]
        self.dense = [p for p in network.parameters() if p.numel() and all(p is not t.weight for t in self.tables)]
        meta = {
            p for m in network.modules() if isinstance(m, AutoDis) and m.steps is not None for p in (m.own, m.steps)
        }
        matrices = {p for p in self.dense if p.ndim == 2}
        share = min(1, (settings.batch_size or 1) / rows)  # of an epoch, in one step
        groups = [
            {"params": [p for p in self.dense if p in meta], "weight_decay": (settings.numeric_l2 or 0) * share},
            {
                "params": [p for p in self.dense if p in matrices],
                "weight_decay": settings.weight_decay or 0,
                "decoupled_weight_decay": True,
            },
            {"params": [p for p in self.dense if p not in meta | matrices]},
        ]
        self.adam = torch.optim.Adam(groups, settings.learning_rate or 0, fused=True, capturable=counts.is_cuda)
        self.mixed = has_bfloat16(self.device)
        # Dropping negatives multiplies the odds by 1/rate. Allowing for that here keeps the network calibrated.
        self.shift = -math.log(settings.negative_rate)

    def __call__(self, batch: Batch) -> None:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed, cache_enabled=False):
            logits = self.network(*batch.inputs)
        summed_loss(logits + self.shift, batch).backward()
        workers.sum_in_place([p.grad for p in self.dense if p.grad is not None])
        self.adam.step()
        self.adam.zero_grad()
        for table in self.tables:
            table.step()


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
    network: Network, settings: Training, counts: Tensor, rows: float, fixed_shapes: bool
) -> Callable[[Batch], None]:
    step = Step(network, settings, counts, rows)
    if counts.is_cuda and fixed_shapes and workers.count() == 1:
        assert settings.batch_size
        return CapturedStep(step, settings.batch_size)
    return step


def _tensors(batch: Batch) -> tuple[Tensor, ...]:
    return batch.inputs.numeric, batch.inputs.ids, batch.targets, batch.weights
