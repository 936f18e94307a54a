"""What a bundle says about itself, and the checksum over its files. Reading it needs no torch."""

from pathlib import Path

import msgspec
import numpy as np
from pydantic import BaseModel

from ..features.recipe import Recipe
from ..features.sources.files import fingerprint
from ..infra.errors import AdloomError
from ..infra.registry import Version
from ..infra.storage import fetch_folder
from ..infra.workspace import Workspace
from .bundle_files import ENCODER, LEARNT_ROWS, MANIFEST, MEMORY, WEIGHTS
from .lineage import Lineage
from .models.shape import Shape
from .settings import Training
from .summary import Epoch
from .tasks import Task, task_named

FORMAT = 3


class TrafficProfile(BaseModel, frozen=True):
    """Histograms of a sample of the holdout, in the bins of `profile.py`."""

    edges: list[list[float]] = []  # per numeric field
    fields: dict[str, list[int]] = {}
    scores: list[int] = []


class Manifest(BaseModel, frozen=True):
    recipe: Recipe
    shape: Shape
    training: Training
    labels: tuple[str, ...]
    thresholds: tuple[float, ...] = ()  # per segment, fitted on validation rows
    label_aucs: tuple[float | None, ...] = ()  # per segment, on the holdout
    label_positives: tuple[int, ...] = ()
    curves: dict[str, list[float]] = {}  # ROC and calibration, on the holdout
    profile: TrafficProfile = TrafficProfile()
    epochs: tuple[Epoch, ...] = ()
    lineage: Lineage = Lineage()

    @property
    def task(self) -> Task:
        return task_named(self.recipe.table.task)

    def lowest(self, threshold: float | str | None) -> np.ndarray | None:
        """For each label, the least score that passes a threshold: a probability, or "fitted"."""
        if threshold is None:
            return None
        return np.full(len(self.labels), self.thresholds if threshold == "fitted" else threshold, np.float32)


class _Envelope(msgspec.Struct):
    """What `manifest.json` holds. The checksum covers the manifest's text and the other files."""

    format: int
    checksum: str
    manifest: msgspec.Raw


def write_manifest(manifest: Manifest, folder: Path) -> None:
    """Last, once the other files are in the folder."""
    text = manifest.model_dump_json(indent=1).encode()
    envelope = _Envelope(FORMAT, _checksum(folder, text), msgspec.Raw(text))
    (folder / MANIFEST).write_bytes(msgspec.json.encode(envelope))


def read_manifest(folder: Path, *, verify: bool = False) -> Manifest:
    try:
        envelope = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=_Envelope)
        if envelope.format > FORMAT:
            raise AdloomError(f"The bundle in {folder} has format {envelope.format}, from a newer adloom. Upgrade.")
        if verify and _checksum(folder, bytes(envelope.manifest)) != envelope.checksum:
            raise ValueError("its files do not match their checksum.")
        return Manifest.model_validate_json(bytes(envelope.manifest))
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise AdloomError(f"The bundle in {folder} is damaged: {str(error).splitlines()[0]}") from error


def manifest_of(workspace: Workspace, version: Version) -> Manifest:
    return read_manifest(fetch_folder(workspace, version.bundle, only=MANIFEST))


def _checksum(folder: Path, manifest: bytes) -> str:
    return fingerprint([folder / WEIGHTS, folder / ENCODER, *folder.glob(MEMORY), *folder.glob(LEARNT_ROWS)], manifest)
