"""Trains a network: epochs with early stopping on an average of recent weights, then the validation rows."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...features.rows import Examples
from ...infra.errors import AdloomError
from ..allocator import reuse_freed_memory
from ..models.network import Network, build_network
from ..models.shape import Shape
from ..settings import Training
from ..summary import Epoch
from . import workers
from .averaging import WeightAverage
from .device import Device, choose_device
from .feed import Feed
from .optimizer import Optimizer
from .step import make_step, summed_loss
from .warm import OptimizerState

AVERAGES_PER_PASS = 8
LEAST_GAIN = 1e-4  # of the validation loss, for an epoch to count as progress
BLIND_EPOCHS = 5  # without a validation row
EVALUATION_ROWS = 2048
LEAST_STEPS_TO_COMPILE = 10_000  # in an epoch. On an H100, compiling takes 20 s and saves 0.5 ms a step


@dataclass
class Progress:
    """Where training stands, in plain values."""

    epochs: list[dict[str, Any]] = field(default_factory=list)
    best_loss: float = math.inf
    best_epoch: int = 1
    last_gain: int = 0  # the last epoch that counted as progress
    order: Any = None  # the shuffle's generator, as it was when the current epoch began
    steps: int = 0  # done in that epoch


class Trainer:
    """Iterate `epochs`, then call `finish`. Every worker ends with the same weights."""

    def __init__(
        self,
        shape: Shape,
        settings: Training,
        training: Examples,
        validation: Examples,
        start: tuple[dict[str, Tensor], OptimizerState] | None = None,
        *,
        chosen: Device | None = None,
        compiled: bool | None = None,
    ) -> None:
        """`start` is the weights and the memory of an earlier fit, to continue from.

        `chosen` is the device, if the choice has been made already. `compiled` says whether a GPU's step is compiled.
        By default it is, if an epoch is long enough to repay that.
        """
        assert settings.batch_size
        self.settings = settings
        self.device = chosen or choose_device(settings.device)
        device = torch.device(self.device.kind)
        reuse_freed_memory()
        torch.manual_seed(settings.seed)
        self._random = np.random.default_rng(settings.seed)
        self._network = build_network(shape)
        self._network.bias.data.copy_(_prior_logits(training, shape.labels))
        if start:
            self._network.load_state_dict(start[0])
        self._network.to(device)
        self._average = WeightAverage(self._network, settings.averaging)  # a copy, made before the optimizer hooks in
        counts = _id_counts(training, sum(shape.vocabularies), settings.negative_rate).to(device)
        positives = int(np.count_nonzero(np.diff(training.labels.offsets)))
        rows = positives + (len(training) - positives) * settings.negative_rate
        self._optimizer = Optimizer(self._network, shape, settings, counts, rows, start[1] if start else None)
        if compiled is None:
            compiled = rows / settings.batch_size >= LEAST_STEPS_TO_COMPILE
        self._step = make_step(
            self._network,
            self._optimizer,
            settings,
            fixed_shapes=not shape.lists,
            may_compile=compiled and not self.device.compile_fault,
        )
        self._training = Feed(training, shape.labels, settings.batch_size, device, workers.rank(), workers.count())
        self._validation = Feed(validation, shape.labels, settings.batch_size, device, workers.rank(), workers.count())
        cuda = device.type == "cuda"
        self._generator = (
            torch.cuda.default_generators[torch.cuda.current_device()] if cuda else torch.default_generator
        )
        self._best, self._shape, self.progress = None, shape, Progress()

    def epochs(self, pause: Callable[["Trainer"], None] = lambda _: None) -> Iterator[Epoch]:
        """Until `patience` epochs bring no better validation loss. Leaves the best weights in the average.

        `pause` is called several times an epoch, at points from which `state` can resume.
        """
        checks, progress = replace(self._validation, batch_size=EVALUATION_ROWS), self.progress
        last = self.settings.epochs if len(checks.examples) else min(self.settings.epochs, BLIND_EPOCHS)
        for number in range(len(progress.epochs) + 1, last + 1):
            started = time.perf_counter()
            rows = self._epoch(pause)
            seconds, loss = time.perf_counter() - started, _mean_loss(self._average.network, checks)
            if loss < progress.best_loss * (1 - LEAST_GAIN) or not len(checks.examples):
                progress.last_gain = number
            end = min(last, progress.last_gain + self.settings.patience)
            if loss <= progress.best_loss:
                self._best = None if number == end else copy.deepcopy(self._average.state())
                progress.best_epoch, progress.best_loss = number, loss
            epoch = Epoch(number, rows, seconds, loss if math.isfinite(loss) else 1e300, number / end)
            progress.epochs.append(asdict(epoch))
            yield epoch
            if number == end:
                break
        if not math.isfinite(progress.best_loss):
            raise AdloomError("Training diverged: its loss is not a number. Lower train.learning_rate.")
        if self._best:
            self._average.restore(self._best)

    def state(self) -> dict[str, Any]:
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
        self._best, self.progress = state["best"], Progress(**state["progress"])
        self._random.bit_generator.state = self.progress.order

    def memory(self) -> OptimizerState:
        return self._optimizer.memory()

    def best_network(self) -> Network:
        """On the CPU, ready to score."""
        network = self._average.network
        return copy.deepcopy(network).cpu() if network.bias.is_cuda else network

    def finish(self) -> Network:
        """Learn from the validation rows too, which in a split by time are the newest that may be learnt from.

        With `refit`, by training afresh on all rows for the best number of epochs. Otherwise, in one more pass.
        """
        if not self.settings.refit:
            self._network.load_state_dict(self._average.network.state_dict())
            self._pass(self._validation)
            return self.best_network()
        validation = self._validation.examples
        again = Trainer(
            self._shape, self.settings, self._training.examples + validation, validation, chosen=self.device
        )
        for _ in range(self.progress.best_epoch):
            again._epoch()
        self._optimizer = again._optimizer
        return again.best_network()

    def _epoch(self, pause: Callable[["Trainer"], None] = lambda _: None) -> int:
        rows = self._pass(self._training, pause)
        self._optimizer.adapt(self._average.network)
        return rows

    def _pass(self, feed: Feed, pause: Callable[["Trainer"], None] = lambda _: None) -> int:
        rows, steps, progress = 0, 0, self.progress
        every = max(1, int(len(feed.examples) * self.settings.negative_rate) // feed.batch_size // AVERAGES_PER_PASS)
        progress.order = self._random.bit_generator.state
        for steps, batch in enumerate(feed.shuffled(self._random, self.settings.negative_rate), 1):
            if steps <= progress.steps:
                continue
            if (steps - 1) % every == 0:  # so that dropout is the same after a resume, and differs between workers
                self._generator.manual_seed(hash((progress.order["state"]["state"], steps, workers.rank())))
            self._step(batch)
            rows += len(batch.targets) * feed.workers
            if steps % every == 0:
                self._average.update()
                progress.steps = steps
                pause(self)
        progress.steps = 0
        if self._step.compile_fault:
            self.device = replace(self.device, compile_fault=self._step.compile_fault)
        if steps % every and not self.settings.averaging:
            self._average.update()
        if self._network.bias.is_cuda:
            torch.cuda.synchronize()  # so that the epoch's time is true
        return rows


@torch.no_grad()
def _mean_loss(network: Network, feed: Feed) -> float:
    total = torch.zeros(1, dtype=torch.float64, device=feed.device)
    for batch in feed.in_order():
        total += summed_loss(network(*batch.inputs), batch)
    workers.sum_in_place([total])
    return float(total) / (float(feed.examples.weights.sum()) or 1) / feed.labels


def _prior_logits(examples: Examples, labels: int) -> Tensor:
    positives = np.bincount(examples.labels.values, examples.weights[examples.labels.row_of_item()], labels)
    return torch.tensor((positives + 0.5) / (examples.weights.sum(dtype=np.float64) + 1)).logit(eps=1e-7)


def _id_counts(examples: Examples, ids: int, negative_rate: float) -> Tensor:
    """How often an epoch is expected to meet each id."""
    counts = np.zeros(ids)
    for start in range(0, len(examples), 1 << 18):
        some = examples[start : start + (1 << 18)]
        kept = np.where(np.diff(some.labels.offsets) > 0, 1.0, negative_rate)
        counts += np.bincount(some.rows.categorical.ravel(), kept.repeat(some.rows.categorical.shape[1]), ids)
        for ragged in some.rows.lists:
            counts += np.bincount(ragged.values, kept[ragged.row_of_item()], ids)
    return torch.tensor(counts, dtype=torch.float32)
