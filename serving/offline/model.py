"""A stored version, for scoring frames and files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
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
from ...infra.registry import Registry, Version
from ...infra.workspace import Workspace
from ...trainers.bundle import Bundle, bundle_of
from ...trainers.metrics.probability import sigmoid

if TYPE_CHECKING:
    from ...features.store.repository import Repository

SCORES_PER_BLOCK = 1 << 22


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
        scores = np.concatenate([np.zeros((0, len(self.labels)), np.float32), *(s for _, s in self._score(typed))])
        return scores[:, 0] if self.bundle.manifest.recipe.table.task == "click" else scores

    def predict_files(self, path: str, keep: Sequence[Column] = ()) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        """Blocks of typed rows, in order, each with its (rows, labels) probabilities."""
        for file in self._files(path, to_score=True):
            for frame in file.strictly_typed([*self._scoring_columns(file.column_names()), *keep]):
                yield from self._score(frame)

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

    def _score(self, typed: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        recipe = self.bundle.manifest.recipe
        typed = with_constants(typed, recipe.table)
        left_out = [column for column in input_columns(recipe.table, recipe.views) if column.name not in typed.columns]
        typed = typed.with_columns(column.blank(len(typed)) for column in left_out)
        for frame in self._with_features(typed).iter_slices(max(1, SCORES_PER_BLOCK // len(self.labels))):
            yield frame, sigmoid(np.concatenate(list(self.bundle.logits(rows_of(frame, recipe.fields)))))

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
