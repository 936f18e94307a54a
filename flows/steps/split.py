"""From a checked snapshot to training, validation and holdout rows, each with its features."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from ...features import splits
from ...features.recipe import Recipe
from ...features.settings import RESERVED_PREFIX, View, entity_columns
from ...features.sources.columns import INSTANT, TIME
from ...features.sources.derivation import Derivation
from ...features.sources.parquet import BATCH_ROWS
from ...features.sources.snapshot import count_rows, scan_snapshot, write_batch
from ...features.splits import HOLDOUT, TRAINING, VALIDATION, SplitRule
from ...infra import progress
from ...infra.errors import DataRefused
from ...trainers.bundle_files import LEARNT_ROWS
from .recipes import in_snapshot
from .scratch import Scratch
from .spec import ModelSpec
from .unseen import record_learnt_rows, unseen_rows
from .validate import Snapshot
from .warm_start import LEARNT, CannotContinue, WarmStart, plan_warm_start

JOIN_ROWS = 4_000_000  # at once. Each join sorts its view again, so fewer would cost time.
_PART = RESERVED_PREFIX + "part"


@dataclass(frozen=True)
class Parts:
    """Typed rows with their features. The holdout also has an `unseen_column` for each stored version."""

    snapshot: Snapshot  # which they come from
    training: Path
    validation: Path
    holdout: Path
    recipe: Recipe  # of a version that is trained on them
    warm_start: WarmStart | None = None
    learnt: Path | None = None  # the file of its `LearntRows`, if its split names files

    @property
    def derivation(self) -> Derivation:
        return self.recipe.derivation


def unseen_column(version: int) -> str:
    return f"{RESERVED_PREFIX}unseen_{version}"


def split_and_join(model: ModelSpec, scratch: Scratch, snapshot: Snapshot, *, may_warm_start: bool = False) -> Parts:
    with progress.step("Split" + " and feature join" * bool(model.views)) as step:
        origins = {part: scan_snapshot(folder) for part, folder in snapshot.folders.items()}
        assigned, rule = _assign(model, snapshot, origins)
        recipe = snapshot.recipe.model_copy(update={"split": rule})
        rows = pl.concat(origins.values(), how="diagonal")
        warm, origin, learnt = None, "", None
        if rule.stores_rows:
            learnt = scratch.fresh_folder("learnt") / LEARNT_ROWS
            repeated = record_learnt_rows(model, recipe, origins, assigned, learnt)
            assigned[repeated] = LEARNT
            if repeated.any():
                origin = f"; {repeated.sum():,} holdout rows are left out, as they are among the others too"
        if model.settings.train.warm_start and may_warm_start:
            try:
                warm, assigned = plan_warm_start(model, rows, assigned, recipe)
                origin += f"; from version {warm.version.number}"
            except CannotContinue as reason:
                origin += f"; from scratch, as {reason}"
        added = {_PART: assigned} | {
            unseen_column(number): unseen_rows(model, origins.values(), number, stored, current=recipe)
            for number, stored in snapshot.stored.recipes.items()
        }
        rows = pl.concat([rows, pl.LazyFrame(added)], how="horizontal")
        if (assigned == LEARNT).any():
            rows = rows.filter(pl.col(_PART) != LEARNT)
        rows = with_features(model, scratch, rows, model.views, scratch.fresh_folder("features"))
        folders = [scratch.fresh_folder(name) for name in ("training", "validation", "holdout")]
        for number, frame in enumerate(rows.collect_batches(chunk_size=BATCH_ROWS)):
            for part, folder in enumerate(folders):
                if len(own := frame.filter(pl.col(_PART) == part)) or not number:
                    write_batch(own, folder, number)
        training, validation, holdout = np.bincount(assigned, minlength=3)[:3]
        step.result = f"{training:,} training, {validation:,} validation and {holdout:,} holdout rows, by {rule.by}"
        if rule.by == "hash" and model.table.timestamp:
            step.result += " (there are fewer than three distinct times)"
        step.result += origin
    return Parts(snapshot, folders[TRAINING], folders[VALIDATION], folders[HOLDOUT], recipe, warm, learnt)


def with_features(
    model: ModelSpec, scratch: Scratch, rows: pl.LazyFrame, views: dict[str, View], folder: Path
) -> pl.LazyFrame:
    """The rows, and each view's features as of their time. `folder` holds the features."""
    if not views:
        return rows
    from ...features.store.repository import Repository

    # Only static views are joined to rows without a time, so any time will do.
    time = pl.col(TIME) if model.table.timestamp else pl.lit(datetime.now(UTC), INSTANT).alias(TIME)
    repository = Repository(model.workspace, model.registry, pinned=scratch.pinned_views.folder)
    keys = rows.select(*map(pl.col, entity_columns(views)), time)
    folder.mkdir(exist_ok=True)
    for start in range(0, max(1, count_rows(rows)), JOIN_ROWS):
        events = keys.slice(start, JOIN_ROWS).collect()
        write_batch(repository.join(events, views).drop(events.columns), folder, start // JOIN_ROWS)
    return pl.concat([rows, scan_snapshot(folder)], how="horizontal")


def _assign(model: ModelSpec, snapshot: Snapshot, origins: dict[int, pl.LazyFrame]) -> tuple[np.ndarray, SplitRule]:
    source, draft = origins[TRAINING], snapshot.recipe
    validation, holdout = splits.shares(model.table, count_rows(source))
    if model.table.timestamp and splits.has_three_times(source):
        parts, rule = splits.split_by_time(source, validation, holdout)
    elif isinstance(validation, float) and isinstance(holdout, float):
        key = in_snapshot(model, draft.split_columns(draft.derivation))
        drawn = splits.draws(source, draft.split, key) if validation + holdout else np.ones(count_rows(source))
        parts = splits.split_by_draw(drawn, validation, holdout)
        rule = draft.split.model_copy(update={"holdout_below": holdout})
    else:
        raise DataRefused(
            f"{model.table.source.name} has fewer than three distinct times, so it cannot be split by duration."
        )
    named = [np.full(count_rows(rows), part, np.int8) for part, rows in origins.items() if part != TRAINING]
    if rule.fitted_until and VALIDATION in origins:
        newest = origins[VALIDATION].select(pl.col(TIME).max()).collect().item()
        rule = rule.model_copy(update={"fitted_until": max(newest, rule.fitted_until)})
    if HOLDOUT in origins:
        rule = SplitRule(by="files")
    return np.concatenate([parts, *named]), rule.model_copy(update={"stores_rows": draft.split.stores_rows})
