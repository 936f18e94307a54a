"""A bundle: one version, whole and immutable. It is a few files, none of them a pickle."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.numpy

from ..features.encoding.encoder import Encoder
from ..features.history.tables import History
from ..features.rows import Rows
from ..features.settings import Fields
from ..infra.registry import Version
from ..infra.storage import fetch_folder
from ..infra.workspace import Workspace
from .bundle_files import (
    CHECKED_ENCODER,
    CHECKED_WEIGHTS,
    ENCODER,
    HISTORY,
    LEARNT_ROWS,
    OPTIONAL_FILES,
    WARM_STATE,
    WEIGHTS,
)
from .manifest import Manifest, read_manifest, write_manifest
from .models.network import Network, predict_logits
from .tasks import Task
from .weights import load_network, save_tensors


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    encoder: Encoder
    network: Network
    folder: Path  # which holds its other files
    history: History | None = None  # None if it has none, or if rows must bring their own

    @cached_property
    def fields(self) -> Fields:
        """What the rows that it scores must bring."""
        recipe = self.manifest.recipe
        return recipe.fields if self.history else recipe.network_fields

    @property
    def warm_state(self) -> Path:
        """The file that a warm start from `checked` needs. It exists if the version was trained with `warm_start`."""
        return self.folder / WARM_STATE

    @cached_property
    def checked(self) -> "Bundle":
        """The version as it was before it learnt its holdout. Rows bring their history, as it was at their time."""
        sizes = self.manifest.checked_table_sizes
        if sizes is None:
            return self.without_history()
        shape = replace(self.manifest.shape, table_sizes=sizes)
        manifest = self.manifest.model_copy(update={"shape": shape, "checked_table_sizes": None})
        return _open(manifest, self.folder, encoder_name=CHECKED_ENCODER, weights_name=CHECKED_WEIGHTS)

    def without_history(self) -> "Bundle":
        """Give this network for rows that bring their own history."""
        return replace(self, history=None)

    @cached_property
    def task(self) -> Task:
        return self.manifest.task

    def encode(self, rows: Rows) -> Rows:
        """Add the history of the rows' ids, and turn all their fields into what the network takes."""
        return self.encoder.encode(self.history.add_to(rows) if self.history else rows)

    def logits(self, rows: Rows) -> Iterator[np.ndarray]:
        """Yield the (rows, labels) log odds of rows that are not yet encoded, a bounded block at a time."""
        return map(self.task.log_odds, predict_logits(self.network, self.encode(rows)))

    def probabilities(self, encoded: Rows) -> np.ndarray:
        """Give the (rows, labels) probabilities of one or more encoded rows."""
        logits = np.concatenate(list(predict_logits(self.network, encoded)))
        return self.task.probabilities(logits)

    def save(self, folder: Path, learnt_rows: Path | None = None) -> None:
        folder.mkdir(parents=True)
        for name in OPTIONAL_FILES:
            if (self.folder / name).exists():
                shutil.copyfile(self.folder / name, folder / name)
        if learnt_rows:
            shutil.copyfile(learnt_rows, folder / LEARNT_ROWS)
        save_tensors(self.network.state_dict(), folder / WEIGHTS)
        safetensors.numpy.save_file(self.encoder.arrays(), folder / ENCODER)
        write_manifest(self.manifest, folder)

    @classmethod
    def load(cls, folder: Path) -> "Bundle":
        """Open a stored bundle, once its files match their checksum."""
        return cls.of_files(read_manifest(folder, verify=True), folder)

    @classmethod
    def of_files(cls, manifest: Manifest, folder: Path) -> "Bundle":
        """Put a bundle together from a folder that holds all its files but the manifest."""
        bundle = _open(manifest, folder, encoder_name=ENCODER, weights_name=WEIGHTS)
        if rule := manifest.recipe.history:
            return replace(bundle, history=History(rule, folder / HISTORY, manifest.shape.categorical))
        return bundle


def _open(manifest: Manifest, folder: Path, *, encoder_name: str, weights_name: str) -> Bundle:
    encoder = Encoder(fields=manifest.shape.fields, **safetensors.numpy.load_file(folder / encoder_name))
    return Bundle(manifest, encoder, load_network(manifest.task, manifest.shape, folder / weights_name), folder)


def bundle_of(workspace: Workspace, version: Version) -> Bundle:
    """Fetch a registered version's bundle from artifact storage, and open it."""
    version.require_weights()
    return Bundle.load(fetch_folder(workspace, version.bundle))
