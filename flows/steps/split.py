"""From a checked snapshot to training, validation and holdout rows, each with its features."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from ...features import splits
from ...features.settings import RESERVED_PREFIX, View, entity_columns
from ...features.sources.columns import INSTANT, TIME
from ...features.sources.reading import BATCH_ROWS
from ...features.sources.snapshot import count_rows, scan_snapshot, write_batch
from ...features.splits import HOLDOUT, TRAINING, VALIDATION, SplitRule
from ...infra import story
from ...infra.errors import DataRefused
from .run import OpenRun
from .sources import declared_columns
from .validate import Snapshot
from .warm_start import LEARNT, CannotContinue, WarmStart, plan_warm_start

JOIN_ROWS = 4_000_000  # at once. Each join sorts its view again, so fewer would cost time.
_PART = RESERVED_PREFIX + "part"


@dataclass(frozen=True)
class Parts:
    """Typed rows with their features. The holdout also has an `unseen_column` for each stored version."""

    training: Path
    validation: Path
    holdout: Path
    rule: SplitRule
    warm_start: WarmStart | None = None


def unseen_column(version: int) -> str:
    return f"{RESERVED_PREFIX}unseen_{version}"


def split_and_join(run: OpenRun, snapshot: Snapshot) -> Parts:
    with story.step("Split" + " and feature join" * bool(run.views)) as step:
        origins = {part: scan_snapshot(folder) for part, folder in snapshot.folders.items()}
        assigned, rule = _assign(run, snapshot, origins)
        rows = pl.concat(origins.values(), how="diagonal")
        warm, origin = None, ""
        if run.settings.train.warm_start and run.id:
            try:
                warm, assigned = plan_warm_start(run, rows, assigned, rule)
                origin = f"; from version {warm.version.number}"
            except CannotContinue as reason:
                origin = f"; from scratch, as {reason}"
        added = {_PART: assigned} | {
            unseen_column(number): np.concatenate([_unseen(run, own, recipe.split, rule) for own in origins.values()])
            for number, recipe in snapshot.recipes.items()
        }
        rows = pl.concat([rows, pl.LazyFrame(added)], how="horizontal")
        if warm:
            rows = rows.filter(pl.col(_PART) != LEARNT)
        rows = with_features(run, rows, run.views, run.fresh_folder("features"))
        folders = [run.fresh_folder(name) for name in ("training", "validation", "holdout")]
        for number, frame in enumerate(rows.collect_batches(chunk_size=BATCH_ROWS)):
            for part, folder in enumerate(folders):
                if len(own := frame.filter(pl.col(_PART) == part)) or not number:
                    write_batch(own, folder, number)
        training, validation, holdout = np.bincount(assigned, minlength=3)[:3]
        step.result = f"{training:,} training, {validation:,} validation and {holdout:,} holdout rows, by {rule.by}"
        if rule.by == "hash" and run.table.timestamp:
            step.result += " (there are fewer than three distinct times)"
        step.result += origin
    return Parts(folders[TRAINING], folders[VALIDATION], folders[HOLDOUT], rule, warm)


def with_features(run: OpenRun, rows: pl.LazyFrame, views: dict[str, View], folder: Path) -> pl.LazyFrame:
    """The rows, and each view's features as of their time. `folder` holds the features."""
    if not views:
        return rows
    from ...features.store.repository import Repository

    # Only static views are joined to rows without a time, so any time will do.
    time = pl.col(TIME) if run.table.timestamp else pl.lit(datetime.now(UTC), INSTANT).alias(TIME)
    repository, keys = (Repository(run.workspace, run.registry), rows.select(*map(pl.col, entity_columns(views)), time))
    folder.mkdir(exist_ok=True)
    for start in range(0, max(1, count_rows(rows)), JOIN_ROWS):
        events = keys.slice(start, JOIN_ROWS).collect()
        write_batch(repository.join(events, views).drop(events.columns), folder, start // JOIN_ROWS)
    return pl.concat([rows, scan_snapshot(folder)], how="horizontal")


def _assign(run: OpenRun, snapshot: Snapshot, origins: dict[int, pl.LazyFrame]) -> tuple[np.ndarray, SplitRule]:
    source = origins[TRAINING]
    validation, holdout = splits.shares(run.table, count_rows(source))
    if run.table.timestamp and splits.has_three_times(source):
        parts, rule = splits.split_by_time(source, validation, holdout)
    elif isinstance(validation, float) and isinstance(holdout, float):
        drawn = (
            splits.draws(source, snapshot.rule, declared_columns(run))
            if validation + holdout
            else np.ones(count_rows(source))
        )
        parts = splits.split_by_draw(drawn, validation, holdout)
        rule = snapshot.rule.model_copy(update={"holdout_below": holdout})
    else:
        raise DataRefused(
            f"{run.table.source.path} has fewer than three distinct times, so it cannot be split by duration."
        )
    named = [np.full(count_rows(rows), part, np.int8) for part, rows in origins.items() if part != TRAINING]
    if rule.fitted_until and VALIDATION in origins:
        newest = origins[VALIDATION].select(pl.col(TIME).max()).collect().item()
        rule = rule.model_copy(update={"fitted_until": max(newest, rule.fitted_until)})
    return np.concatenate([parts, *named]), SplitRule(by="files") if HOLDOUT in origins else rule


def _unseen(run: OpenRun, rows: pl.LazyFrame, earlier: SplitRule, rule: SplitRule) -> np.ndarray:
    """Which rows cannot have trained a version that was split by `earlier`."""
    if earlier.by == "hash":
        return splits.draws(rows, earlier, declared_columns(run)) < earlier.holdout_below
    if earlier.fitted_until and run.table.timestamp:
        return rows.select(pl.col(TIME) > earlier.fitted_until).collect().to_series().to_numpy()
    return np.full(count_rows(rows), earlier.by == rule.by == "files")
