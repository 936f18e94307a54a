"""One optimizer step. It is eager on a CPU. On a GPU it is captured as one graph, and may be compiled first."""

import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ..models.inputs import Inputs
from ..models.network import Network
from ..settings import ResolvedTraining
from ..tasks.task import Task
from ..torch_private import cause_of_compile_error, copy_each
from . import workers
from .device import first_sentence
from .feed import Batch
from .optimizer import Optimizer
from .precision import has_bfloat16

COMPILE_OPTIONS: dict[str, Any] = {"combo_kernels": True}  # small independent kernels are launched as one
WARM_UP_STEPS = 3  # before a capture, so that compilation and the optimizer's state are done with


class TrainingStep:
    """The plain step: forward, backward, update."""

    compile_fault: str | None = None  # why a step that was to be compiled is not

    def __init__(self, task: Task, network: Network, optimizer: Optimizer, settings: ResolvedTraining) -> None:
        self.network = network
        self.optimizer = optimizer
        self._task_loss = task.loss
        self._device_type = network.bias.device.type
        self._uses_bfloat16 = has_bfloat16(network.bias.device)
        # Dropping negatives multiplies the odds by 1/rate. Allowing for that here keeps the network calibrated.
        self._logit_shift = -math.log(settings.negative_rate)

    def __call__(self, batch: Batch) -> None:
        self.find_gradients(batch)
        self.optimizer.step()

    def find_gradients(self, batch: Batch) -> None:
        self.loss(self.network, batch.inputs, batch).backward()

    def loss(self, forward: Callable[..., Tensor], inputs: tuple[Any, ...], batch: Batch) -> Tensor:
        with torch.autocast(self._device_type, torch.bfloat16, enabled=self._uses_bfloat16, cache_enabled=False):
            logits = forward(*inputs)
        return self._task_loss((logits + self._logit_shift).float(), batch.targets, batch.weights)


class CompiledStep(TrainingStep):
    """Compiles the network's dense part and its update, for full batches. If that fails, it goes on uncompiled.

    Evaluation and short batches stay eager, which spares a compilation for each of their shapes.
    """

    def __init__(self, task: Task, network: Network, optimizer: Optimizer, settings: ResolvedTraining) -> None:
        super().__init__(task, network, optimizer, settings)
        self._batch_size = settings.batch_size
        self._compile = cache(_compile)  # on first use, since that can fail too

    def __call__(self, batch: Batch) -> None:
        if len(batch.targets) != self._batch_size:
            super().find_gradients(batch)
            self.optimizer.step()
            return
        self.find_gradients(batch)
        self.optimizer.step(self._update_dense)

    def find_gradients(self, batch: Batch) -> None:
        def compiled() -> None:
            numeric, ids, lists = batch.inputs
            keyed = self.network.embed_keys(ids, lists)
            # The autocast is inside what is compiled. Around it, it would reach the backward pass of float32 layers.
            self._compile(self.loss)(self.network.dense, (numeric, keyed), batch).backward()

        if not self._succeeds(compiled):
            self.optimizer.forget_gradients()  # the backward pass is compiled last, and may have begun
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
            self.compile_fault = first_sentence(cause_of_compile_error(error))
        return not self.compile_fault


class CapturedStep:
    """Replays a full batch's step as one CUDA graph, because at these sizes launches cost more than arithmetic."""

    def __init__(self, step: TrainingStep, batch_size: int) -> None:
        self._step = step
        self._batch_size = batch_size
        self._warm_up_steps_left = WARM_UP_STEPS
        self._graph = torch.cuda.CUDAGraph()
        self._stream = torch.cuda.Stream()
        self._graph_batch: Batch | None = None  # the tensors that the graph reads, once it is captured

    @property
    def compile_fault(self) -> str | None:
        return self._step.compile_fault

    def __call__(self, batch: Batch) -> None:
        if len(batch.targets) != self._batch_size:
            self._step(batch)
        elif self._graph_batch is not None:
            self._graph_batch.inputs.ids.copy_(batch.inputs.ids)
            copy_each(_floats(self._graph_batch), _floats(batch))
            self._graph.replay()
        elif self._warm_up_steps_left:
            self._warm_up(batch)
        else:
            self._capture(batch)
            self._graph.replay()  # a capture records the step without running it

    def _warm_up(self, batch: Batch) -> None:
        """Take an ordinary step, on the stream that the capture will use."""
        self._warm_up_steps_left -= 1
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._step(batch)
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture(self, batch: Batch) -> None:
        numeric, targets, weights = (tensor.clone() for tensor in _floats(batch))
        self._graph_batch = Batch(Inputs(numeric, batch.inputs.ids.clone()), targets, weights)
        with torch.cuda.graph(self._graph, stream=self._stream):
            self._step(self._graph_batch)


def make_step(
    task: Task,
    network: Network,
    optimizer: Optimizer,
    settings: ResolvedTraining,
    *,
    fixed_shapes: bool,
    may_compile: bool,
) -> TrainingStep | CapturedStep:
    """Choose the fastest step that the device and the network allow."""
    if not (network.bias.is_cuda and network.can_capture and fixed_shapes and workers.count() == 1):
        return TrainingStep(task, network, optimizer, settings)
    step_class = CompiledStep if may_compile and network.can_compile else TrainingStep
    return CapturedStep(step_class(task, network, optimizer, settings), settings.batch_size)


def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, options=COMPILE_OPTIONS)


def _floats(batch: Batch) -> list[Tensor]:
    return [batch.inputs.numeric, batch.targets, batch.weights]
