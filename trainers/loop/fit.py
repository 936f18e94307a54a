"""Trains a network: epochs with early stopping on an average of recent weights, then the validation rows."""

import copy
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ...features.rows import Examples
from ...infra.errors import AdloomError, UsageError
from ..models.network import Network, build_network
from ..models.shape import Shape
from ..settings import Training
from . import workers
from .averaging import WeightAverage
from .feed import Feed
from .memory import reuse_freed_memory
from .optimizer import Optimizer
from .step import make_step, summed_loss

AVERAGES_PER_PASS = 8
LEAST_GAIN = 1e-4  # of the validation loss, for an epoch to count as progress
BLIND_EPOCHS = 5  # without a validation row
EVALUATION_ROWS = 2048


@dataclass(frozen=True)
class Epoch:
    number: int
    rows: int  # trained on
    seconds: float  # feeding and averaging included, validation not
    validation_loss: float  # per row and label
    share_done: float  # a guess, since early stopping decides


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise UsageError("train.device is cuda, but torch sees no GPU. Use `device: auto`, or install a CUDA build.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


class Trainer:
    """Iterate `epochs`, then call `finish`. Every worker ends with the same weights."""

    def __init__(self, shape: Shape, settings: Training, training: Examples, validation: Examples) -> None:
        assert settings.batch_size
        self.settings, device = settings, choose_device(settings.device)
        reuse_freed_memory()
        torch.manual_seed(settings.seed)
        self._random = np.random.default_rng(settings.seed)
        self._network = build_network(shape)
        self._network.bias.data.copy_(_prior_logits(training, shape.labels))
        self._network.to(device)
        torch.manual_seed(settings.seed + 1 + workers.rank())  # the same start everywhere, but not the same dropout
        counts = _id_counts(training, sum(shape.vocabularies), settings.negative_rate).to(device)
        positives = int(np.count_nonzero(np.diff(training.labels.offsets)))
        rows = positives + (len(training) - positives) * settings.negative_rate
        self._optimizer = Optimizer(self._network, shape, settings, counts, rows)
        self._step = make_step(self._network, self._optimizer, settings, fixed_shapes=not shape.lists)
        self._training = Feed(training, shape.labels, settings.batch_size, device, workers.rank(), workers.count())
        self._validation = replace(self._training, examples=validation)
        self._average = WeightAverage(self._network, settings.averaging)
        self._best, self._best_epoch, self._shape = self._average.state(), 1, shape

    def epochs(self) -> Iterator[Epoch]:
        """Until `patience` epochs bring no better validation loss. Leaves the best weights in the average."""
        checks = replace(self._validation, batch_size=EVALUATION_ROWS)
        best_loss, best_number, last = math.inf, 0, self.settings.epochs
        if not len(checks.examples):
            last = min(last, BLIND_EPOCHS)
        for number in range(1, last + 1):
            started = time.perf_counter()
            rows = self._epoch()
            seconds, loss = time.perf_counter() - started, _mean_loss(self._average.network, checks)
            if loss < best_loss * (1 - LEAST_GAIN) or not len(checks.examples):
                best_number = number
            if loss <= best_loss:
                self._best, self._best_epoch, best_loss = self._average.state(), number, loss
            end = min(last, best_number + self.settings.patience)
            yield Epoch(number, rows, seconds, loss if math.isfinite(loss) else 1e300, number / end)
            if number == end:
                break
        if not math.isfinite(best_loss):
            raise AdloomError("Training diverged: its loss is not a number. Lower train.learning_rate.")
        self._average.restore(self._best)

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
        again = Trainer(self._shape, self.settings, self._training.examples + validation, validation)
        for _ in range(self._best_epoch):
            again._epoch()
        return again.best_network()

    def _epoch(self) -> int:
        rows = self._pass(self._training)
        self._optimizer.adapt(self._average.network)
        return rows

    def _pass(self, feed: Feed) -> int:
        rows, steps = 0, 0
        every = max(1, int(len(feed.examples) * self.settings.negative_rate) // feed.batch_size // AVERAGES_PER_PASS)
        for steps, batch in enumerate(feed.shuffled(self._random, self.settings.negative_rate), 1):
            self._step(batch)
            rows += len(batch.targets) * feed.workers
            if steps % every == 0:
                self._average.update()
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
