"""Which of a run's rows a version has never learnt from."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl
import safetensors.numpy

from ...features import splits
from ...features.learnt import LearntRows, RowContents, content_columns
from ...features.recipe import Recipe
from ...features.sources.columns import TIME
from ...features.sources.snapshot import count_rows
from ...features.splits import HOLDOUT
from ...infra.storage import fetch_folder
from ...trainers.bundle_files import LEARNT_ROWS
from .recipes import in_snapshot
from .spec import ModelSpec


def record_learnt_rows(
    model: ModelSpec, recipe: Recipe, origins: dict[int, pl.LazyFrame], parts: np.ndarray, file: Path
) -> np.ndarray:
    """Store the content of the rows outside the holdout, and mark the rows of a holdout file that are among them."""
    contents = {}
    start = 0
    for origin, rows in origins.items():
        all_rows = _contents(model, rows, recipe, current=recipe)
        end = start + len(all_rows.hashes)
        kept = (parts[start:end] != HOLDOUT) | (origin == HOLDOUT)
        contents[origin] = RowContents(all_rows.hashes[kept], all_rows.files[kept])
        start = end
    holdout = contents.pop(HOLDOUT, None)
    learnt = LearntRows.of(list(contents.values()))
    safetensors.numpy.save_file(vars(learnt), file)
    repeated = np.zeros(len(parts), bool)
    if holdout:
        repeated[parts == HOLDOUT] = learnt.holds(holdout)
    return repeated


def unseen_rows(
    model: ModelSpec, origins: Iterable[pl.LazyFrame], number: int, recipe: Recipe, current: Recipe
) -> np.ndarray:
    """Mark the rows that cannot have trained a stored version."""
    learnt = _learnt_rows(model, number) if recipe.split.stores_rows else None
    marks = []
    for rows in origins:
        unseen = _unseen_by_rule(model, rows, recipe, current)
        if learnt:
            contents = _contents(model, rows, recipe, current)
            # A share of today's source may be a share of that version's training file, where chance is no excuse.
            is_from_its_files = recipe.split.by == "files" and current.split.by != "files"
            unseen = unseen & ~(learnt.matches(contents) if is_from_its_files else learnt.holds(contents))
        marks.append(unseen)
    return np.concatenate(marks)


def _unseen_by_rule(model: ModelSpec, rows: pl.LazyFrame, recipe: Recipe, current: Recipe) -> np.ndarray:
    rule = recipe.split
    if rule.by == "hash":
        key = in_snapshot(model, recipe.split_columns(current.derivation))
        return splits.draws(rows, rule, key) < rule.holdout_below
    if rule.fitted_until and model.table.timestamp:
        return rows.select(pl.col(TIME) > rule.fitted_until).collect().to_series().to_numpy()
    # A version that does not store its rows is known to have left only its own holdout alone.
    can_tell = rule.stores_rows or recipe.table.split.holdout == current.table.split.holdout
    return np.full(count_rows(rows), rule.by == "files" and can_tell)


def _contents(model: ModelSpec, rows: pl.LazyFrame, recipe: Recipe, current: Recipe) -> RowContents:
    columns = in_snapshot(model, content_columns(recipe, current.derivation))
    return RowContents.of(rows, recipe, columns)


def _learnt_rows(model: ModelSpec, number: int) -> LearntRows | None:
    """Give None for a bundle that is damaged or removed, which the gate then reports as it fails to load."""
    version = model.registry.version(model.name, number)
    try:
        folder = fetch_folder(model.workspace, version.bundle)
        return LearntRows(**safetensors.numpy.load_file(folder / LEARNT_ROWS))
    except OSError, safetensors.SafetensorError:
        return None
