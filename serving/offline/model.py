"""A stored version, for scoring frames and files."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ...features.encoding.frames import rows_of
from ...features.recipe import Recipe
from ...features.settings import Source
from ...features.sources.columns import Column
from ...features.sources.places.listing import list_files
from ...features.sources.reading import SourceFile
from ...infra.ray_tasks import Mapper
from ...infra.registry import Registry, Version
from ...infra.storage import fetch_folder
from ...infra.workspace import Workspace
from ...trainers.bundle import Bundle, bundle_of
from .features import Features
from .unseen import UnseenKeys

SCORES_PER_BLOCK = 1 << 22
FEWEST_ROWS_TO_WARN = 10  # of a frame. A program that scores row by row meets unseen keys all the time.

Block = tuple[pl.DataFrame, np.ndarray]  # typed rows with their features, and their (rows, labels) probabilities


def load_model(name: str, version: int | str | None = None, project: str | Path = ".") -> Model:
    """Load a model's champion, or its version with a number, or its "latest"."""
    workspace = Workspace.locate(project)
    registry = Registry(workspace)
    stored = registry.version(name, version)
    return Model(workspace, registry, stored, bundle_of(workspace, stored))


@dataclass(frozen=True)
class Model:
    """A stored version, loaded into this process. Get one from `load_model`."""

    workspace: Workspace
    registry: Registry
    version: Version
    bundle: Bundle

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each column of probabilities."""
        return self.bundle.manifest.labels

    @property
    def recipe(self) -> Recipe:
        return self.bundle.manifest.recipe

    @cached_property
    def features(self) -> Features:
        return Features(self.workspace, self.registry, self.bundle.manifest)

    def predict(self, frame: Any) -> np.ndarray:
        """Give probabilities for a pandas, Polars or Arrow frame: (rows,) for clicks, and (rows, labels) for segments.

        Rows are raw, as in the model's source. Features are joined as of each row's timestamp or, without that column,
        are those that a request would get. It warns of an input whose values are mostly unseen.
        """
        typed = self.recipe.read_frame(frame)
        unseen = UnseenKeys(self.bundle)
        scores = [np.zeros((0, len(self.labels)), np.float32)]  # which is the result if there are no rows
        for block, block_scores in self._score([typed], self.features, map):
            scores.append(block_scores)
            if len(typed) >= FEWEST_ROWS_TO_WARN:
                unseen.add(block)
        for warning in unseen.warnings():
            warnings.warn(warning, stacklevel=2)
        return self.bundle.task.as_array(np.concatenate(scores))

    def predict_files(self, path: str, keep: Sequence[Column] = (), mapper: Mapper = map) -> Iterator[Block]:
        """Score the files at a path, a block at a time and in order. The blocks also have the columns in `keep`."""
        typed = (frame for file in _files_at(path) for frame in self.recipe.read_file(file, keep))
        with self.features.held_still() as features:
            yield from self._score(typed, features, mapper)

    def score(self, typed: Iterable[pl.DataFrame], mapper: Mapper = map) -> Iterator[Block]:
        """Score rows that are typed already, such as a view's entities, a block at a time and in order."""
        return self._score(map(self.recipe.complete, typed), self.features, mapper)

    def source_files(self, path: str, to_score: bool) -> list[SourceFile]:
        """List the files at a path, each to be read as this version read its own."""
        return [self.recipe.source_file(file, to_score=to_score) for file in _files_at(path)]

    def _score(self, frames: Iterable[pl.DataFrame], features: Features, mapper: Mapper) -> Iterator[Block]:
        block_rows = max(1, SCORES_PER_BLOCK // len(self.labels))
        # The mapper may read ahead and work elsewhere, so only the fields go to it, and the whole blocks wait here.
        waiting = deque[pl.DataFrame]()

        def blocks() -> Iterator[pl.DataFrame]:
            for frame in frames:
                for block in features.add_to(frame).iter_slices(block_rows):
                    waiting.append(block)
                    yield block.select(self.bundle.fields.names)

        for scores in mapper(_BlockScorer(self.workspace, self.version, self.bundle), blocks()):
            yield waiting.popleft(), scores


def _files_at(path: str) -> list[Path]:
    return list_files(Source(path=path), Path.cwd())


@dataclass(frozen=True)
class _BlockScorer:
    """Scores a block. It travels to another machine without its bundle, which each process there then loads once."""

    workspace: Workspace
    version: Version
    bundle: Bundle | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _BlockScorer, (self.workspace, self.version)

    def __call__(self, frame: pl.DataFrame) -> np.ndarray:
        bundle = self.bundle or _load_once(fetch_folder(self.workspace.on_this_node(), self.version.bundle))
        return bundle.probabilities(bundle.encode(rows_of(frame, bundle.fields)))


_load_once = lru_cache(maxsize=1)(Bundle.load)
