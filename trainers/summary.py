"""What a training job reports: each epoch, the device, and the summary at its end. Reading these needs no torch."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

SUMMARY = "summary.json"


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    rows: int  # that it trained on
    seconds: float  # with feeding and averaging, and without validation
    validation_loss: float  # per row and label
    share_done: float  # of the whole training. It is a guess, since early stopping decides.


@dataclass(frozen=True)
class Device:
    """Where training runs. As text, it ends the training step's line."""

    kind: Literal["cpu", "cuda"] = "cpu"
    card: str | None = None  # the GPU's product name
    gpu_fault: str | None = None  # why a GPU that is present is not used
    compile_fault: str | None = None  # why the step ran uncompiled, where it was to be compiled

    def __str__(self) -> str:
        text = f"the GPU ({self.card})" if self.kind == "cuda" else "the CPU"
        if self.gpu_fault:
            text += f", because torch cannot use the GPU ({self.gpu_fault})"
        if self.compile_fault:
            text += f", uncompiled, because torch.compile failed ({self.compile_fault})"
        return text


@dataclass(frozen=True)
class JobSummary:
    """What a job writes beside its weights."""

    epochs: tuple[Epoch, ...]
    thresholds: tuple[float, ...]  # per label, if the task has any
    device: Device
    resumed_in_epoch: int | None  # if the job began at a checkpoint

    @property
    def rows_per_second(self) -> float:
        return sum(epoch.rows for epoch in self.epochs) / sum(epoch.seconds for epoch in self.epochs)

    def write(self, folder: Path) -> None:
        (folder / SUMMARY).write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, folder: Path) -> "JobSummary":
        stored = json.loads((folder / SUMMARY).read_text())
        return cls(
            epochs=tuple(Epoch(**epoch) for epoch in stored["epochs"]),
            thresholds=tuple(stored["thresholds"]),
            device=Device(**stored["device"]),
            resumed_in_epoch=stored["resumed_in_epoch"],
        )
