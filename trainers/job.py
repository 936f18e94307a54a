"""A training job: from shards to weights. The same function runs in this process and on a Ray Train worker."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.torch

from ..features.rows import Examples, open_shard
from .bundle_files import CHECKED_WEIGHTS, WARM_STATE, WEIGHTS
from .checkpoints import Checkpoints
from .loop.fit import Trainer
from .loop.warm import StartingPoint, grown
from .metrics.scored import Scored
from .models.network import Network, blocks, predict_logits
from .models.shape import Shape
from .settings import ResolvedTraining
from .summary import Device, Epoch, JobSummary
from .tasks import Task
from .weights import save_network, save_tensors

ID_SOURCES = "id-sources.npy"  # beside the newest rows: for each id, the one that its key had before
CONTINUING_RATE = 0.3  # times the learning rate


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    task: Task
    shape: Shape  # it holds the source of a user's backbone, so a worker needs no file of the project
    settings: ResolvedTraining
    training: Path  # a shard
    validation: Path  # a shard
    finish: bool = True  # whether to learn from the validation rows too, at the end
    start: Path | None = None  # for a warm start, a folder that `write_starting_point` has filled
    newest: Path | None = None  # a shard to learn last, after the network has been stored for the gate to check
    newest_shape: Shape | None = None  # whose tables also have the ids that are new in those rows
    checkpoints: Checkpoints | None = None
    device: Device | None = None  # chosen beforehand for all of Ray's workers; otherwise the trainer chooses


def run_job(job: TrainingJob, output: Path, report: Callable[[Epoch], None]) -> None:
    """Train, and write the weights and a `JobSummary` to the folder `output`."""
    validation = open_shard(job.validation)
    trainer = Trainer(
        job.task,
        job.shape,
        _for_continuing(job.settings) if job.start else job.settings,
        open_shard(job.training),
        validation,
        start=_read_starting_point(job.start) if job.start else None,
        device=job.device,
    )
    if job.checkpoints:
        job.checkpoints.resume(trainer)
    resumed_in_epoch = len(trainer.progress.epochs) + 1 if trainer.progress.steps else None

    for epoch in trainer.epochs(pause=job.checkpoints.offer if job.checkpoints else None):
        report(epoch)
    thresholds = _fit_thresholds(job, trainer.best_network(), validation)  # while those rows are still unseen
    network = trainer.finish() if job.finish else trainer.best_network()

    output.mkdir(parents=True, exist_ok=True)
    if job.settings.warm_start:
        save_tensors(trainer.warm_state(), output / WARM_STATE)
    if job.newest:
        save_network(network, output / CHECKED_WEIGHTS)
        network = _learn_newest(job, job.newest, network, trainer)
    save_network(network, output / WEIGHTS)
    summary = JobSummary(
        epochs=tuple(trainer.progress.epochs),
        thresholds=thresholds,
        device=trainer.device,
        resumed_in_epoch=resumed_in_epoch,
    )
    summary.write(output)


def _learn_newest(job: TrainingJob, shard: Path, network: Network, trainer: Trainer) -> Network:
    """Grow a finished network's tables by the new ids, and make one pass over the newest rows."""
    assert job.newest_shape
    start = grown(network, trainer.warm_state(), np.load(shard / ID_SOURCES))
    settings = _for_continuing(job.settings)
    rows = open_shard(shard)
    last_pass = Trainer(job.task, job.newest_shape, settings, rows, rows[:0], start=start, device=trainer.device)
    return last_pass.one_epoch()


def _for_continuing(settings: ResolvedTraining) -> ResolvedTraining:
    """Make one gentle pass. The dense layers have settled, and their optimizer starts anew, so more shakes them."""
    rate = settings.learning_rate * CONTINUING_RATE
    return replace(settings, epochs=1, refit=False, optimizer="adam", learning_rate=rate)


def write_starting_point(start: StartingPoint, folder: Path) -> None:
    folder.mkdir()
    save_tensors(start.weights, folder / WEIGHTS)
    save_tensors(start.optimizer, folder / WARM_STATE)


def _read_starting_point(folder: Path) -> StartingPoint:
    return StartingPoint(
        weights=safetensors.torch.load_file(folder / WEIGHTS),
        optimizer=safetensors.torch.load_file(folder / WARM_STATE),
    )


def _fit_thresholds(job: TrainingJob, network: Network, validation: Examples) -> tuple[float, ...]:
    if not job.task.selects_labels:
        return ()
    log_odds = map(job.task.log_odds, predict_logits(network, validation.rows))
    truths = (validation.labels[block] for block in blocks(len(validation)))
    numbered_labels = [str(number) for number in range(job.shape.labels)]  # a job does not know their names
    scored = Scored.collect(numbered_labels, len(validation), zip(log_odds, truths, strict=True))
    return tuple(job.task.thresholds(scored))
