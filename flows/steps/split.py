"""From a checked snapshot to training, validation and holdout rows, each with its features."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from ...features import splits
from ...features.recipe import Recipe
from ...features.settings import RESERVED_PREFIX, View, entity_columns
from ...features.sources.columns import LABEL, TIME
from ...features.sources.derivation import Derivation
from ...features.sources.file_formats.parquet import BATCH_ROWS
from ...features.sources.snapshot import count_rows, scan_snapshot, write_batch
from ...features.splits import HOLDOUT, TRAINING, VALIDATION, SplitRule
from ...features.values.times import INSTANT
from ...infra import progress
from ...infra.errors import DataRefused
from ...trainers.bundle_files import HISTORY, LEARNT_ROWS
from .history import choose_history, with_history
from .recipes import in_snapshot
from .scratch import Scratch
from .spec import ModelSpec
from .unseen import record_learnt_rows, unseen_rows
from .validate import Snapshot
from .warm_start import LEARNT, CannotContinue, WarmStart, plan_warm_start, wants_warm_start

RARE_SHARE = 0.1  # of the rows. A class that is more common is short only because all rows are.
LARGEST_HOLDOUT = 0.3  # that is chosen for the sake of a rare class
JOIN_ROWS = 4_000_000  # at once. Each join sorts its view again, so fewer would cost time.
POSITION = RESERVED_PREFIX + "position"  # of a row among all of the snapshot's
_PART = RESERVED_PREFIX + "part"


@dataclass(frozen=True, kw_only=True)
class Parts:
    """Folders of typed rows with their features. The holdout also has an `unseen_column` for each stored version."""

    snapshot: Snapshot  # which the rows come from
    training: Path
    validation: Path
    holdout: Path
    recipe: Recipe  # of a version that is trained on them
    warm_start: WarmStart | None = None
    learnt: Path | None = None  # the file of that version's `LearntRows`, if its split names files
    history: Path | None = None  # the file of that version's history tables

    @property
    def derivation(self) -> Derivation:
        return self.recipe.derivation

    @property
    def all_rows(self) -> pl.LazyFrame:
        """Every row of the snapshot, without features, and with those that a warm start leaves out."""
        return pl.concat(map(scan_snapshot, self.snapshot.folders.values()), how="diagonal")


def unseen_column(version: int) -> str:
    """Name the column that says whether a stored version has never learnt from a row."""
    return f"{RESERVED_PREFIX}unseen_{version}"


def split_and_join(model: ModelSpec, scratch: Scratch, snapshot: Snapshot, *, may_warm_start: bool = False) -> Parts:
    """Give each row its part and its features. With `may_warm_start`, training may continue from the champion."""
    with progress.step("Split and feature join" if model.views else "Split") as step:
        origins = {part: scan_snapshot(folder) for part, folder in snapshot.folders.items()}
        rows = pl.concat(origins.values(), how="diagonal")
        row_parts, rule = _assign_parts(model, snapshot.recipe, origins)
        recipe = snapshot.recipe.model_copy(update={"split": rule})
        notes = []

        learnt = None
        if rule.stores_rows:
            learnt = scratch.fresh_folder("learnt") / LEARNT_ROWS
            is_repeated = record_learnt_rows(model, recipe, origins, row_parts, learnt)
            row_parts[is_repeated] = LEARNT
            if is_repeated.any():
                notes.append(f"{is_repeated.sum():,} holdout rows are left out, as they are among the others too")

        warm_start = None
        if may_warm_start and wants_warm_start(model):
            try:
                warm_start, row_parts = plan_warm_start(model, rows, row_parts, recipe)
                notes.append(f"from version {warm_start.version.number}")
            except CannotContinue as reason:
                notes.append(f"from scratch, as {reason}")

        history_file = None
        if rule.fitted_until and rule.newest_learnt:
            # A network that is continued must keep its fields.
            champion = warm_start.bundle.manifest.recipe if warm_start else None
            history = champion.history if champion else choose_history(model, rows, rule.fitted_until)
            if history:
                recipe = recipe.model_copy(update={"history": history})
                history_file = scratch.fresh_folder("history") / HISTORY
                rows = with_history(history, rows, rule.newest_learnt, history_file)
                notes.append(f"with the history of {history}")

        marks = {_PART: row_parts}
        if any(stored.history for stored in snapshot.stored.recipes.values()):
            marks[POSITION] = np.arange(len(row_parts))
        for number, stored in snapshot.stored.recipes.items():
            marks[unseen_column(number)] = unseen_rows(model, origins.values(), number, stored, current=recipe)
        rows = pl.concat([rows, pl.LazyFrame(marks)], how="horizontal")
        if (row_parts == LEARNT).any():
            rows = rows.filter(pl.col(_PART) != LEARNT)
        rows = with_features(model, scratch, rows, model.views, scratch.fresh_folder("features"))
        folders = _write_parts(scratch, rows)
        step.result = "; ".join([_describe_split(model, row_parts, rule), *notes])
    return Parts(
        snapshot=snapshot,
        training=folders[TRAINING],
        validation=folders[VALIDATION],
        holdout=folders[HOLDOUT],
        recipe=recipe,
        warm_start=warm_start,
        learnt=learnt,
        history=history_file,
    )


def with_features(
    model: ModelSpec, scratch: Scratch, rows: pl.LazyFrame, views: dict[str, View], folder: Path
) -> pl.LazyFrame:
    """Add each view's features as of each row's time. They are kept in `folder`."""
    if not views:
        return rows
    from ...features.store.repository import Repository

    # Only static views are joined to rows without a time, so any time will do.
    time = pl.col(TIME) if model.table.timestamp else pl.lit(datetime.now(UTC), INSTANT).alias(TIME)
    repository = Repository(model.workspace, model.registry, pinned=scratch.pinned_views.folder)
    keys = rows.select(*map(pl.col, entity_columns(views)), time)
    folder.mkdir(exist_ok=True)
    for number, start in enumerate(range(0, max(1, count_rows(rows)), JOIN_ROWS)):
        events = keys.slice(start, JOIN_ROWS).collect()
        write_batch(repository.join(events, views).drop(events.columns), folder, number)
    return pl.concat([rows, scan_snapshot(folder)], how="horizontal")


def _assign_parts(model: ModelSpec, draft: Recipe, origins: dict[int, pl.LazyFrame]) -> tuple[np.ndarray, SplitRule]:
    """Give the part of each row, those of the source first and then those of the files that the split names."""
    source_parts, rule = _split_source(model, draft, origins[TRAINING])
    named_parts = [np.full(count_rows(rows), part, np.int8) for part, rows in origins.items() if part != TRAINING]
    if rule.fitted_until and VALIDATION in origins:
        newest = origins[VALIDATION].select(pl.col(TIME).max()).collect().item()
        rule = rule.model_copy(update={"fitted_until": max(newest, rule.fitted_until)})
    if HOLDOUT in origins:
        rule = SplitRule(by="files")
    if rule.fitted_until and model.table.split.learn_holdout:
        newest = origins[TRAINING].select(pl.col(TIME).max()).collect().item()
        rule = rule.model_copy(update={"learnt_until": max(newest, rule.fitted_until)})
    rule = rule.model_copy(update={"stores_rows": draft.split.stores_rows})
    return np.concatenate([source_parts, *named_parts]), rule


def _split_source(model: ModelSpec, draft: Recipe, rows: pl.LazyFrame) -> tuple[np.ndarray, SplitRule]:
    """Split by time where that is possible, and otherwise by a hash of each row's key."""
    count = count_rows(rows)
    validation, holdout = splits.shares(model.table, count)
    if isinstance(holdout, float) and holdout and "holdout" not in model.table.split.model_fields_set:
        holdout = _share_for_a_verdict(model, rows, holdout)
    if model.table.timestamp and splits.has_three_times(rows):
        return splits.split_by_time(rows, validation, holdout)
    if not isinstance(validation, float) or not isinstance(holdout, float):
        name = model.table.source.name
        raise DataRefused(f"{name} has fewer than three distinct times, so it cannot be split by duration.")
    key = in_snapshot(model, draft.split_columns(draft.derivation))
    draws = splits.draws(rows, draft.split, key) if validation + holdout else np.ones(count)
    return splits.split_by_draw(draws, validation, holdout), draft.split.model_copy(update={"holdout_below": holdout})


def _share_for_a_verdict(model: ModelSpec, rows: pl.LazyFrame, usual_share: float) -> float:
    """Enlarge the holdout where a class is so rare that the usual share would not hold enough of it for the gate."""
    if model.task.label_kind != "binary":
        return usual_share
    count, positives = rows.select(pl.len(), pl.col(LABEL).cast(pl.Int64).sum()).collect().row(0)
    rarer_class = min(positives, count - positives)
    needed = model.settings.gate.min_positives
    is_rare = rarer_class < RARE_SHARE * count
    if not is_rare or rarer_class * LARGEST_HOLDOUT < needed:
        return usual_share
    # Twice the need leaves room for chance. Whole twentieths keep a split by hash steady from one run to the next.
    share = math.ceil(20 * 2 * needed / rarer_class) / 20
    return max(usual_share, min(share, LARGEST_HOLDOUT)) if share > 0.1 else usual_share


def _write_parts(scratch: Scratch, rows: pl.LazyFrame) -> dict[int, Path]:
    names = {TRAINING: "training", VALIDATION: "validation", HOLDOUT: "holdout"}
    folders = {part: scratch.fresh_folder(name) for part, name in names.items()}
    for number, frame in enumerate(rows.collect_batches(chunk_size=BATCH_ROWS)):
        for part, folder in folders.items():
            part_rows = frame.filter(pl.col(_PART) == part)
            if len(part_rows) or number == 0:  # an empty part still needs its columns
                write_batch(part_rows, folder, number)
    return folders


def _describe_split(model: ModelSpec, row_parts: np.ndarray, rule: SplitRule) -> str:
    training, validation, holdout = np.bincount(row_parts, minlength=3)[:3]
    description = f"{training:,} training, {validation:,} validation and {holdout:,} holdout rows, by {rule.by}"
    if rule.by == "hash" and model.table.timestamp:
        description += " (there are fewer than three distinct times)"
    return description
