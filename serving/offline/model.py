"""A stored version, for scoring frames and files."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ...features.encoding.frames import rows_of
from ...features.labels import clicks_from_log, log_columns
from ...features.settings import LabelLog, Source
from ...features.sources.columns import INSTANT, TIME, Column, input_columns, table_columns, time_column, with_constants
from ...features.sources.files import list_files, source_like
from ...features.sources.reading import SourceFile, convert, explain_absent
from ...features.store.snapshots import ensure_snapshot
from ...infra.errors import DataRefused
from ...infra.ray_tasks import Mapper
from ...infra.registry import Registry, Version
from ...infra.storage import fetch_folder
from ...infra.workspace import Workspace
from ...trainers.bundle import Bundle, bundle_of
from ...trainers.metrics.probability import sigmoid

if TYPE_CHECKING:
    from ...features.store.repository import Repository

SCORES_PER_BLOCK = 1 << 22
Block = tuple[pl.DataFrame, np.ndarray]


def load_model(name: str, version: int | str | None = None, project: str | Path = ".") -> "Model":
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

        Features are joined as of each row's timestamp or, without that column, as last materialized.
        """
        present = [str(name) for name in getattr(frame, "column_names", None) or frame.columns]
        columns = self._scoring_columns(present)
        for column in columns:
            if column.name not in present:
                raise DataRefused(explain_absent("The frame", column.name, present))
        names = list(dict.fromkeys(column.name for column in columns))
        typed, misfits = convert(
            pl.DataFrame(frame.select(names) if hasattr(frame, "select") else frame[names]), columns
        )
        if misfits:
            raise DataRefused(misfits[0].explain(f"Row {misfits[0].row} of the frame"))
        scores = np.concatenate([np.zeros((0, len(self.labels)), np.float32), *(s for _, s in self.score([typed]))])
        return scores[:, 0] if self.bundle.manifest.recipe.table.task == "click" else scores

    def predict_files(self, path: str, keep: Sequence[Column] = (), mapper: Mapper = map) -> Iterator[Block]:
        files = self._files(path, to_score=True)
        typed = (frame for f in files for frame in f.strictly_typed([*self._scoring_columns(f.column_names()), *keep]))
        return self.score(typed, mapper)

    def score(self, typed: Iterable[pl.DataFrame], mapper: Mapper = map) -> Iterator[Block]:
        """Blocks of typed rows, in order, each with its (rows, labels) probabilities."""
        size = max(1, SCORES_PER_BLOCK // len(self.labels))
        waiting = deque[pl.DataFrame]()

        def blocks() -> Iterator[pl.DataFrame]:
            for block in (block for frame in typed for block in self._completed(frame).iter_slices(size)):
                waiting.append(block)
                yield block.select(self.bundle.fields.names)

        for scores in mapper(_BlockScorer(self.workspace, self.version, self.bundle), blocks()):
            yield waiting.popleft(), scores

    def labelled_rows(self, path: str) -> Iterator[pl.DataFrame]:
        """Typed rows with their labels and features, as training saw its own."""
        recipe = self.bundle.manifest.recipe
        table = recipe.table
        log = table.label if isinstance(table.label, LabelLog) else None
        keys = log_columns(log) if log else []
        logs = [SourceFile(file, log.source) for file in list_files(log.source, self.workspace.root)] if log else []
        events = [frame.lazy() for file in logs for frame in file.strictly_typed(keys)]
        for file in self._files(path, to_score=False):
            optional = {table.group, table.row_id, not log and table.timestamp and table.timestamp.column}
            needed = {*(column.name for column in input_columns(table, recipe.views)), *file.column_names()}
            columns = [c for c in table_columns(table, recipe.views) if c.name in needed or c.name not in optional]
            for frame in file.strictly_typed(columns + keys[:-1]):
                labels = [clicks_from_log(frame.lazy(), pl.concat(events), log)] if log else []
                yield self._with_features(frame.with_columns(labels))

    def _files(self, path: str, to_score: bool) -> list[SourceFile]:
        table = self.bundle.manifest.recipe.table
        files = list_files(Source(path=path), Path.cwd())
        return [SourceFile(file, source_like(file, table.source), table.label_column, to_score) for file in files]

    def _scoring_columns(self, present: Sequence[str]) -> list[Column]:
        recipe = self.bundle.manifest.recipe
        table = recipe.table
        columns = [column for column in input_columns(table, recipe.views) if column.name not in table.training_only]
        columns = [column for column in columns if column.name in present or column.name not in table.optional]
        timed = recipe.views and table.timestamp and table.timestamp.column in present
        return [*columns, time_column(table.timestamp)] if timed and table.timestamp else columns

    def _completed(self, typed: pl.DataFrame) -> pl.DataFrame:
        recipe = self.bundle.manifest.recipe
        typed = with_constants(typed, recipe.table)
        left_out = [column for column in input_columns(recipe.table, recipe.views) if column.name not in typed.columns]
        typed = typed.with_columns(column.blank(len(typed)) for column in left_out)
        return self._with_features(typed)

    def _with_features(self, frame: pl.DataFrame) -> pl.DataFrame:
        views = self.bundle.manifest.recipe.views
        if not views:
            return frame
        if TIME not in frame.columns:
            present = max((view.as_of for view in self.registry.views().values()), default=datetime.now(UTC))
            frame = frame.with_columns(pl.lit(present, INSTANT).alias(TIME))
        return self._repository.join(frame, views)

    @cached_property
    def _repository(self) -> "Repository":
        from ...features.store.repository import Repository

        for name, view in self.bundle.manifest.recipe.views.items():
            ensure_snapshot(self.workspace, name, view)
        return Repository(self.workspace, self.registry)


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
