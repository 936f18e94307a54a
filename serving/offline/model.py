"""A stored version, for scoring frames and files."""

import warnings
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ...features.encoding.frames import rows_of
from ...features.settings import Source
from ...features.sources.columns import Column, field_columns, input_columns, time_column, with_constants
from ...features.sources.files import list_files
from ...features.sources.frame_columns import frame_columns
from ...features.sources.frames import read_frame
from ...features.sources.other_files import source_like
from ...features.sources.reading import SourceFile
from ...infra.ray_tasks import Mapper
from ...infra.registry import Registry, Version
from ...infra.storage import fetch_folder
from ...infra.workspace import Workspace
from ...trainers.bundle import Bundle, bundle_of
from ...trainers.metrics.probability import sigmoid
from .features import Features
from .unseen import UnseenKeys

SCORES_PER_BLOCK = 1 << 22
FEWEST_ROWS_TO_WARN = 10  # of a frame. A program that scores row by row meets unseen keys all the time.
Block = tuple[pl.DataFrame, np.ndarray]


def load_model(name: str, version: int | str | None = None, project: str | Path = ".") -> Model:
    """The champion, or a version by number, or the "latest"."""
    workspace = Workspace.locate(project)
    registry = Registry(workspace)
    stored = registry.version(name, version)
    return Model(workspace, registry, stored, bundle_of(workspace, stored))


@dataclass(frozen=True)
class Model:
    workspace: Workspace
    registry: Registry
    version: Version
    bundle: Bundle

    @property
    def labels(self) -> tuple[str, ...]:
        return self.bundle.manifest.labels

    def predict(self, frame: Any) -> np.ndarray:
        """Probabilities for a pandas, Polars or Arrow frame: (rows,) for clicks, and (rows, labels) for segments.

        Rows are raw, as in the model's source. Features are joined as of each row's timestamp or, without that column,
        are those that a request would get. It warns of an input whose values are mostly unseen.
        """
        recipe = self.bundle.manifest.recipe
        columns = self._scoring_columns(frame_columns(frame))
        typed = read_frame(frame, columns, recipe.derivation, recipe.table.optional, recipe.table.source)
        blocks, unseen = [np.zeros((0, len(self.labels)), np.float32)], UnseenKeys(self.bundle)
        for block, scores in self.score([typed]):
            blocks.append(scores)
            if len(typed) >= FEWEST_ROWS_TO_WARN:
                unseen.add(block)
        for warning in unseen.warnings():
            warnings.warn(warning, stacklevel=2)
        scores = np.concatenate(blocks)
        return scores[:, 0] if self.bundle.manifest.recipe.table.task == "click" else scores

    def predict_files(self, path: str, keep: Sequence[Column] = (), mapper: Mapper = map) -> Iterator[Block]:
        typed = (
            frame
            for file in self.source_files(path, to_score=True)
            for frame in file.strictly_typed([*self._scoring_columns(file.stored_columns), *keep])
        )
        with self.features.held_still() as features:
            yield from self.score(typed, mapper, features)

    def score(
        self, typed: Iterable[pl.DataFrame], mapper: Mapper = map, features: Features | None = None
    ) -> Iterator[Block]:
        """Blocks of typed rows, in order, each with its (rows, labels) probabilities."""
        size = max(1, SCORES_PER_BLOCK // len(self.labels))
        waiting = deque[pl.DataFrame]()

        def blocks() -> Iterator[pl.DataFrame]:
            for frame in typed:
                for block in (features or self.features).add_to(self._completed(frame)).iter_slices(size):
                    waiting.append(block)
                    yield block.select(self.bundle.fields.names)

        for scores in mapper(_BlockScorer(self.workspace, self.version, self.bundle), blocks()):
            yield waiting.popleft(), scores

    def source_files(self, path: str, to_score: bool) -> list[SourceFile]:
        """List the files at a path, each to be read as this version read its own."""
        recipe = self.bundle.manifest.recipe
        table = recipe.table
        return [
            SourceFile(
                file,
                source_like(file, table.source),
                label=table.label_column,
                to_score=to_score,
                derivation=recipe.derivation,
                optional=table.optional if to_score else (),
            )
            for file in list_files(Source(path=path), Path.cwd())
        ]

    @cached_property
    def features(self) -> Features:
        return Features(self.workspace, self.registry, self.bundle.manifest)

    def _scoring_columns(self, stored: Collection[str]) -> list[Column]:
        """List what to read from rows that have these columns: inputs, their time, and features that they bring."""
        recipe = self.bundle.manifest.recipe
        table, present = recipe.table, recipe.derivation.stored_names(stored)
        columns = [column for column in input_columns(table, recipe.views) if column.name in recipe.inputs]
        dispensable = [column for column in columns if column.name in table.optional]
        if recipe.views and table.timestamp:
            columns.append(time := time_column(table.timestamp))
            dispensable.append(time)
        absent = recipe.derivation.plan([column.name for column in dispensable], present, table.optional).absent
        columns = [column for column in columns if column not in dispensable or column.name not in absent]
        if recipe.ignored_columns is not None:
            features = [column for view in recipe.views.values() for column in field_columns(view)]
            columns += [own for own in features if own.name in present and own.name not in recipe.ignored_columns]
        return columns

    def _completed(self, typed: pl.DataFrame) -> pl.DataFrame:
        recipe = self.bundle.manifest.recipe
        typed = with_constants(typed, recipe.table)
        left_out = [column for column in input_columns(recipe.table, recipe.views) if column.name not in typed.columns]
        return typed.with_columns(column.blank(len(typed)) for column in left_out)


@dataclass(frozen=True)
class _BlockScorer:
    """Travels to another machine without its bundle, which each process there then loads once."""

    workspace: Workspace
    version: Version
    bundle: Bundle | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _BlockScorer, (self.workspace, self.version)

    def __call__(self, frame: pl.DataFrame) -> np.ndarray:
        bundle = self.bundle or _loaded(fetch_folder(self.workspace.on_this_node(), self.version.bundle))
        return sigmoid(np.concatenate(list(bundle.logits(rows_of(frame, bundle.fields)))))


_loaded = lru_cache(1)(Bundle.load)
