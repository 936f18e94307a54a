"""A training job: from shards to weights. The same function runs in this process and on a Ray Train worker."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch

from ..features.rows import Examples, open_shard
from .bundle_files import MEMORY, WEIGHTS
from .checkpoints import Checkpoints
from .loop.device import Device
from .loop.fit import Epoch, Trainer
from .metrics.scored import Scored
from .metrics.segments import best_thresholds
from .models.click import ClickNetwork
from .models.network import Network, blocks, predict_logits
from .models.shape import Shape
from .settings import Training
from .summary import JobSummary


@dataclass(frozen=True)
class TrainingJob:
    shape: Shape
    settings: Training
    training: Path
    validation: Path
    finish: bool = True  # whether to learn from the validation rows too, at the end
    start: Path | None = None  # a folder with the weights and the memory to continue from
    checkpoints: Checkpoints | None = None
    device: Device | None = None  # chosen beforehand for all of Ray's workers; otherwise the trainer chooses


def run_job(job: TrainingJob, output: Path, report: Callable[[Epoch], None]) -> None:
    """Writes the weights, and a summary with the epochs, the thresholds and the device."""
    validation, start, checkpoints = open_shard(job.validation), None, job.checkpoints
    if job.start:
        start = safetensors.torch.load_file(job.start / WEIGHTS), safetensors.torch.load_file(job.start / MEMORY)
    trainer = Trainer(job.shape, job.settings, open_shard(job.training), validation, start, chosen=job.device)
    if checkpoints:
        checkpoints.resume(trainer)
    resumed = len(trainer.progress.epochs) + 1 if trainer.progress.steps else None
    for epoch in trainer.epochs(checkpoints.offer if checkpoints else lambda _: None):
        report(epoch)
    thresholds = _thresholds(trainer.best_network(), validation, job.shape.labels)  # while those rows are unseen
    output.mkdir(parents=True, exist_ok=True)
    network = trainer.finish() if job.finish else trainer.best_network()
    safetensors.torch.save_file(network.state_dict(), output / WEIGHTS)
    if job.settings.warm_start:
        safetensors.torch.save_file(trainer.memory(), output / MEMORY)
    epochs = tuple(Epoch(**epoch) for epoch in trainer.progress.epochs)
    JobSummary(epochs, tuple(thresholds), trainer.device, resumed).write(output)


def _thresholds(network: Network, validation: Examples, labels: int) -> list[float]:
    if isinstance(network, ClickNetwork):
        return []
    batches = zip(predict_logits(network, validation.rows), blocks(len(validation)), strict=True)
    names = [""] * labels
    return best_thresholds(Scored.collect(names, len(validation), ((s, validation.labels[b]) for s, b in batches)))
