"""What a bundle says about itself, and the checksum over its files. Reading it needs no torch."""

from pathlib import Path

import msgspec
import numpy as np
from pydantic import BaseModel

from ..features.recipe import Recipe
from ..features.sources.places.listing import fingerprint
from ..infra.errors import AdloomError
from ..infra.registry import Version
from ..infra.storage import fetch_folder
from ..infra.workspace import Workspace
from .bundle_files import ENCODER, MANIFEST, OPTIONAL_FILES, WEIGHTS
from .lineage import Lineage
from .models.shape import Shape
from .older_formats import OLDEST_FORMAT, upgraded
from .settings import ResolvedTraining
from .summary import Epoch
from .tasks import Task, task_named

FORMAT = 4


class TrafficProfile(BaseModel, frozen=True):
    """Histograms of a sample of the holdout, in the bins of `profile.py`."""

    edges: list[list[float]] = []  # per numeric field
    fields: dict[str, list[int]] = {}
    scores: list[int] = []


class Manifest(BaseModel, frozen=True):
    """How a version makes its rows, what its network is, how it was trained, and how well it did."""

    recipe: Recipe
    shape: Shape
    checked_table_sizes: dict[str, int] | None = None  # if it has learnt its holdout: the shape's, before it did
    training: ResolvedTraining
    labels: tuple[str, ...]
    thresholds: tuple[float, ...] = ()  # per label, fitted on validation rows
    label_aucs: tuple[float | None, ...] = ()  # per label, on the holdout
    label_positives: tuple[int, ...] = ()
    curves: dict[str, list[float]] = {}  # ROC and calibration, on the holdout
    profile: TrafficProfile = TrafficProfile()
    epochs: tuple[Epoch, ...] = ()
    lineage: Lineage = Lineage()

    @property
    def task(self) -> Task:
        return task_named(self.recipe.table.task)

    def lowest(self, threshold: float | str | None) -> np.ndarray | None:
        """Give, for each label, the least score that passes a threshold, which is a probability or "fitted"."""
        if threshold is None:
            return None
        lowest = self.thresholds if threshold == "fitted" else threshold
        return np.full(len(self.labels), lowest, np.float32)


class _Envelope(msgspec.Struct):
    """What `manifest.json` holds. The checksum covers the manifest's text and the other files."""

    format: int
    checksum: str
    manifest: msgspec.Raw


def write_manifest(manifest: Manifest, folder: Path) -> None:
    """Write the manifest. The other files must be in the folder already, because its checksum covers them."""
    text = manifest.model_dump_json(indent=1).encode()
    envelope = _Envelope(FORMAT, _checksum(folder, text), msgspec.Raw(text))
    (folder / MANIFEST).write_bytes(msgspec.json.encode(envelope))


def read_manifest(folder: Path, *, verify: bool = False) -> Manifest:
    """Read the manifest in a bundle's folder. With `verify`, all files must match their checksum."""
    try:
        envelope = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=_Envelope)
        _require_known_format(envelope.format, folder)
        text = bytes(envelope.manifest)
        if verify and _checksum(folder, text) != envelope.checksum:
            raise ValueError("its files do not match their checksum.")
        return Manifest.model_validate_json(upgraded(text, envelope.format))
    except (OSError, ValueError, KeyError, TypeError, msgspec.DecodeError) as error:
        raise AdloomError(f"The bundle in {folder} is damaged: {str(error).splitlines()[0]}") from error


def manifest_of(workspace: Workspace, version: Version) -> Manifest:
    """Fetch and read a registered version's manifest, without its weights."""
    return read_manifest(fetch_folder(workspace, version.bundle, only=MANIFEST))


def _require_known_format(stored_format: int, folder: Path) -> None:
    if stored_format > FORMAT:
        raise AdloomError(f"The bundle in {folder} has format {stored_format}, from a newer adloom. Upgrade.")
    if stored_format < OLDEST_FORMAT:
        raise AdloomError(f"The bundle in {folder} has format {stored_format}, which is too old to read. Train again.")


def _checksum(folder: Path, manifest: bytes) -> str:
    optional_files = [folder / name for name in OPTIONAL_FILES if (folder / name).exists()]
    return fingerprint([folder / WEIGHTS, folder / ENCODER, *optional_files], manifest)
