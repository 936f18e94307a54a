"""A bundle: one version, whole and immutable. A few files, none of them a pickle."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

from ..features.encoding.encoder import Encoder
from ..features.rows import Rows
from ..features.settings import Fields
from ..infra.registry import Version
from ..infra.storage import fetch_folder
from ..infra.workspace import Workspace
from .allocator import reuse_freed_memory
from .bundle_files import ENCODER, LEARNT_ROWS, MEMORY, WEIGHTS
from .manifest import Manifest, read_manifest, write_manifest
from .models.mlfm import MLFM
from .models.network import Network, build_network, predict_logits
from .models.numeric import Tabulated
from .models.shape import Shape
from .tasks import Task


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    encoder: Encoder
    network: Network
    memory: Path | None = None  # the file that a warm start needs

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
        return self.task.probabilities(np.concatenate(list(predict_logits(self.network, encoded))))

    def save(self, folder: Path, learnt_rows: Path | None = None) -> None:
        folder.mkdir(parents=True)
        if learnt_rows:
            shutil.copyfile(learnt_rows, folder / LEARNT_ROWS)
        if self.memory:
            shutil.copyfile(self.memory, folder / MEMORY)
        safetensors.torch.save_file(self.network.state_dict(), folder / WEIGHTS)
        safetensors.numpy.save_file(vars(self.encoder), folder / ENCODER)
        write_manifest(self.manifest, folder)

    @classmethod
    def load(cls, folder: Path) -> "Bundle":
        manifest = read_manifest(folder, verify=True)
        return cls.of_files(manifest, folder / ENCODER, folder)

    @classmethod
    def of_files(cls, manifest: Manifest, encoder: Path, fitted: Path) -> "Bundle":
        """`fitted` is a folder with what training wrote."""
        network, memory = load_network(manifest.shape, fitted / WEIGHTS), next(fitted.glob(MEMORY), None)
        return cls(manifest, Encoder(**safetensors.numpy.load_file(encoder)), network, memory)


def load_network(shape: Shape, weights: Path) -> Network:
    """The weights stay mapped from their file, so processes on one machine share them."""
    reuse_freed_memory()
    with torch.random.fork_rng(devices=[]):
        network = build_network(shape)
    network.load_state_dict(safetensors.torch.load_file(weights), assign=True)
    for module in network.eval().requires_grad_(False).modules():
        if isinstance(module, Tabulated | MLFM):
            module.freeze()
    return network


def bundle_of(workspace: Workspace, version: Version) -> Bundle:
    version.require_weights()
    return Bundle.load(fetch_folder(workspace, version.bundle))
