"""A bundle: one version, whole and immutable. It is a few files, none of them a pickle."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.numpy

from ..features.encoding.encoder import Encoder
from ..features.rows import Rows
from ..features.settings import Fields
from ..infra.registry import Version
from ..infra.storage import fetch_folder
from ..infra.workspace import Workspace
from .bundle_files import ENCODER, LEARNT_ROWS, WARM_STATE, WEIGHTS
from .manifest import Manifest, read_manifest, write_manifest
from .models.network import Network, predict_logits
from .tasks import Task
from .weights import load_network, save_tensors


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    encoder: Encoder
    network: Network
    warm_state: Path | None = None  # the file that a warm start needs

    @cached_property
    def fields(self) -> Fields:
        return self.manifest.recipe.fields

    @cached_property
    def task(self) -> Task:
        return self.manifest.task

    def logits(self, rows: Rows) -> Iterator[np.ndarray]:
        """Yield the (rows, labels) log odds of rows that are not yet encoded, a bounded block at a time."""
        return map(self.task.log_odds, predict_logits(self.network, self.encoder.encode(rows)))

    def probabilities(self, encoded: Rows) -> np.ndarray:
        """Give the (rows, labels) probabilities of one or more encoded rows."""
        logits = np.concatenate(list(predict_logits(self.network, encoded)))
        return self.task.probabilities(logits)

    def save(self, folder: Path, learnt_rows: Path | None = None) -> None:
        folder.mkdir(parents=True)
        if learnt_rows:
            shutil.copyfile(learnt_rows, folder / LEARNT_ROWS)
        if self.warm_state:
            shutil.copyfile(self.warm_state, folder / WARM_STATE)
        save_tensors(self.network.state_dict(), folder / WEIGHTS)
        safetensors.numpy.save_file(self.encoder.arrays(), folder / ENCODER)
        write_manifest(self.manifest, folder)

    @classmethod
    def load(cls, folder: Path) -> "Bundle":
        """Open a stored bundle, once its files match their checksum."""
        manifest = read_manifest(folder, verify=True)
        return cls.of_files(manifest, folder / ENCODER, folder)

    @classmethod
    def of_files(cls, manifest: Manifest, encoder_file: Path, folder: Path) -> "Bundle":
        """Put a bundle together from a stored encoder, and a folder with what a training job wrote."""
        encoder = Encoder(fields=manifest.shape.fields, **safetensors.numpy.load_file(encoder_file))
        network = load_network(manifest.task, manifest.shape, folder / WEIGHTS)
        warm_state = folder / WARM_STATE
        return cls(manifest, encoder, network, warm_state if warm_state.exists() else None)


def bundle_of(workspace: Workspace, version: Version) -> Bundle:
    """Fetch a registered version's bundle from artifact storage, and open it."""
    version.require_weights()
    return Bundle.load(fetch_folder(workspace, version.bundle))
