"""Trains a network: epochs with early stopping on an average of recent weights, and then the validation rows."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch

from ...features.rows import Examples
from ...infra.errors import AdloomError
from ..allocator import reuse_freed_memory
from ..models.network import Network
from ..models.shape import Shape
from ..settings import ResolvedTraining
from ..summary import Device, Epoch
from ..tasks.task import Task
from . import workers
from .averaging import AverageState, WeightAverage, stored_buffers
from .device import choose_device
from .feed import Feed
from .frequencies import base_rate_logits, count_epoch
from .optimizer import Optimizer
from .step import make_step
from .warm import OptimizerState, StartingPoint

AVERAGES_PER_PASS = 8
LEAST_GAIN = 1e-4  # as a share of the validation loss, for an epoch to count as progress
EPOCHS_WITHOUT_VALIDATION = 5  # at most, since nothing can then stop training early
EVALUATION_ROWS = 2048  # in a batch
LEAST_STEPS_TO_COMPILE = 10_000  # in an epoch. On an H100, compiling takes 20 s and saves 0.5 ms a step.
DIVERGED_LOSS = 1e300  # is reported for a loss that is not a number, which JSON cannot hold

Pause = Callable[["Trainer"], None]


@dataclass
class Progress:
    """Where training stands."""

    epochs: list[Epoch] = field(default_factory=list)  # that are complete
    best_loss: float = math.inf
    best_epoch: int = 1
    last_gain_epoch: int = 0  # the last one that counted as progress
    shuffle_state: Any = None  # the random generator's, when the current epoch began
    steps: int = 0  # done in the current epoch


class Trainer:
    """Iterate `epochs`, then call `finish`. Every worker ends with the same weights."""

    def __init__(
        self,
        task: Task,
        shape: Shape,
        settings: ResolvedTraining,
        training: Examples,
        validation: Examples,
        *,
        start: StartingPoint | None = None,
        device: Device | None = None,
        compiled: bool | None = None,
    ) -> None:
        """`start` comes from an earlier fit, for a warm start. Without a `device`, one is chosen here.

        `compiled` says whether a GPU's step is compiled. By default it is, if an epoch is long enough to repay that.
        """
        self.settings = settings
        self.device = device or choose_device(settings.device)
        self.progress = Progress()
        self._task = task
        self._shape = shape
        self._best: AverageState | None = None  # None while the average itself is the best so far
        torch_device = torch.device(self.device.kind)
        reuse_freed_memory()

        torch.manual_seed(settings.seed)
        self._shuffler = np.random.default_rng(settings.seed)
        self._dropout_generator = _default_generator(torch_device)
        self._network = _initial_network(task, shape, training, start, torch_device)
        # The average copies the network, so it must come before the optimizer gives the tables their training state.
        self._average = WeightAverage(self._network, enabled=settings.averaging)

        counts = count_epoch(training, ids=shape.ids, negative_rate=settings.negative_rate, device=torch_device)
        self._optimizer = Optimizer(task, self._network, shape, settings, counts, start.optimizer if start else None)
        if compiled is None:
            compiled = counts.rows / settings.batch_size >= LEAST_STEPS_TO_COMPILE
        self._step = make_step(
            task,
            self._network,
            self._optimizer,
            settings,
            fixed_shapes=not shape.lists,
            may_compile=compiled and not self.device.compile_fault,
        )
        self._training = Feed(
            training, shape.labels, settings.batch_size, torch_device, rank=workers.rank(), workers=workers.count()
        )
        self._validation = replace(self._training, examples=validation)

    def epochs(self, pause: Pause | None = None) -> Iterator[Epoch]:
        """Train until `patience` epochs bring no better validation loss, and leave the best weights in the average.

        `pause` is called several times an epoch, at points from which `state` can resume.
        """
        progress = self.progress
        validation = replace(self._validation, batch_size=EVALUATION_ROWS)
        has_validation = len(validation.examples) > 0
        most_epochs = self.settings.epochs if has_validation else min(self.settings.epochs, EPOCHS_WITHOUT_VALIDATION)

        for number in range(len(progress.epochs) + 1, most_epochs + 1):
            started = time.perf_counter()
            rows = self._train_epoch(pause)
            seconds = time.perf_counter() - started

            loss = self._mean_loss(validation)
            if loss < progress.best_loss * (1 - LEAST_GAIN) or not has_validation:
                progress.last_gain_epoch = number
            last_epoch = min(most_epochs, progress.last_gain_epoch + self.settings.patience)
            if loss <= progress.best_loss:
                self._best = None if number == last_epoch else copy.deepcopy(self._average.state())
                progress.best_epoch = number
                progress.best_loss = loss

            epoch = Epoch(
                number=number,
                rows=rows,
                seconds=seconds,
                validation_loss=loss if math.isfinite(loss) else DIVERGED_LOSS,
                share_done=number / last_epoch,
            )
            progress.epochs.append(epoch)
            yield epoch
            if number == last_epoch:
                break

        if not math.isfinite(progress.best_loss):
            raise AdloomError("Training diverged: its loss is not a number. Lower train.learning_rate.")
        if self._best:
            self._average.restore(self._best)

    def one_epoch(self) -> Network:
        """Train for one epoch with no validation, in place of `epochs` and `finish`."""
        self._pass_over(self._training)
        return self.best_network()

    def best_network(self) -> Network:
        """Give the averaged network, on the CPU and ready to score."""
        network = self._average.network
        return copy.deepcopy(network).cpu() if network.bias.is_cuda else network

    def finish(self) -> Network:
        """Learn from the validation rows too, which in a split by time are the newest that may be learnt from.

        With `refit`, train afresh on all rows for the best number of epochs. Otherwise, make one pass over those rows.
        """
        if not self.settings.refit:
            self._network.load_state_dict(self._average.network.state_dict())
            self._pass_over(self._validation)
            return self.best_network()
        validation = self._validation.examples
        all_rows = self._training.examples + validation
        refit = Trainer(self._task, self._shape, self.settings, all_rows, validation, device=self.device)
        for _ in range(self.progress.best_epoch):
            refit._train_epoch()
        self._optimizer = refit._optimizer
        return refit.best_network()

    def warm_state(self) -> OptimizerState:
        """Give what a later warm start needs beside the weights."""
        return self._optimizer.warm_state()

    def state(self) -> dict[str, Any]:
        """Give a checkpoint. It holds only tensors and plain values, so loading it runs no code."""
        return {
            "network": dict(self._network.state_dict()),
            "optimizer": self._optimizer.state(),
            "average": self._average.state(),
            "best": self._best,
            "progress": asdict(self.progress),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._network.load_state_dict(state["network"])
        self._optimizer.restore(state["optimizer"])
        self._average.restore(state["average"])
        self._best = state["best"]
        epochs = [Epoch(**epoch) for epoch in state["progress"]["epochs"]]
        self.progress = Progress(**state["progress"] | {"epochs": epochs})
        self._shuffler.bit_generator.state = self.progress.shuffle_state

    def _train_epoch(self, pause: Pause | None = None) -> int:
        rows = self._pass_over(self._training, pause)
        self._optimizer.adapt_l2(self._average.network)
        return rows

    def _pass_over(self, feed: Feed, pause: Pause | None = None) -> int:
        """Take a step for each batch of a feed, and return the number of rows that were trained on."""
        progress = self.progress
        progress.shuffle_state = self._shuffler.bit_generator.state
        expected_steps = int(len(feed.examples) * self.settings.negative_rate) // feed.batch_size
        steps_per_average = max(1, expected_steps // AVERAGES_PER_PASS)

        rows = 0
        step = 0
        for step, batch in enumerate(feed.shuffled(self._shuffler, self.settings.negative_rate), start=1):
            if step <= progress.steps:  # it was taken before the checkpoint
                continue
            if (step - 1) % steps_per_average == 0:
                self._seed_dropout(step)
            self._step(batch)
            rows += len(batch.targets) * feed.workers
            if step % steps_per_average == 0:
                self._average.update()
                progress.steps = step
                if pause:
                    pause(self)
        progress.steps = 0

        if step % steps_per_average and not self.settings.averaging:  # the "average" must hold the very last weights
            self._average.update()
        if self._step.compile_fault:
            self.device = replace(self.device, compile_fault=self._step.compile_fault)
        if self._network.bias.is_cuda:
            torch.cuda.synchronize()  # so that the epoch's time is true
        return rows

    def _seed_dropout(self, step: int) -> None:
        """Make dropout the same after a resume, and different between workers."""
        epoch_seed = self.progress.shuffle_state["state"]["state"]
        self._dropout_generator.manual_seed(hash((epoch_seed, step, workers.rank())))

    @torch.no_grad()
    def _mean_loss(self, feed: Feed) -> float:
        """Measure the averaged network's loss, per row and label."""
        total = torch.zeros(1, dtype=torch.float64, device=feed.device)
        for batch in feed.in_order():
            logits = self._average.network(*batch.inputs)
            total += self._task.loss(logits.float(), batch.targets, batch.weights)
        workers.sum_in_place([total])
        total_weight = float(feed.examples.weights.sum()) or 1
        return float(total) / total_weight / feed.labels


def _initial_network(
    task: Task, shape: Shape, training: Examples, start: StartingPoint | None, device: torch.device
) -> Network:
    network = task.network(shape)
    network.bias.data.copy_(base_rate_logits(training, shape.labels))
    if start:
        network.load_state_dict(start.weights)
    network.to(device)
    if shape.code:  # a user's backbone may draw its first weights from a generator that the seed does not reach
        workers.copy_from_first([*(weight.data for weight in network.parameters()), *stored_buffers(network)])
    return network


def _default_generator(device: torch.device) -> torch.Generator:
    if device.type == "cuda":
        index = torch.cuda.current_device()  # this starts CUDA, which fills the list of generators
        return torch.cuda.default_generators[index]
    return torch.default_generator
