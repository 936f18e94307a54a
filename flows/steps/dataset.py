"""From a checked snapshot to encoded shards: split, join features, fit the encoder, encode."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
import safetensors.numpy

from ...features import splits
from ...features.encoding.encoder import Encoder
from ...features.encoding.fitting import fit_encoder
from ...features.encoding.frames import labels_of, rows_of
from ...features.encoding.scales import SCALES
from ...features.recipe import Recipe
from ...features.rows import Examples, write_shard
from ...features.settings import RESERVED_PREFIX, Fields, View, entity_columns
from ...features.sources.columns import INSTANT, LABEL, TIME, WEIGHT
from ...features.sources.reading import BATCH_ROWS
from ...features.sources.snapshot import count_rows, read_snapshot, scan_snapshot, write_batch
from ...features.splits import HOLDOUT, TRAINING, VALIDATION, SplitRule
from ...infra import story
from ...infra.errors import DataRefused
from ...trainers.defaults import default_architecture, default_training
from ...trainers.job import Job
from ...trainers.models.shape import Shape
from .run import OpenRun
from .sources import declared_columns
from .validate import Snapshot

JOIN_ROWS = 4_000_000  # at once. Each join sorts its view again, so fewer would cost time.
_PART = RESERVED_PREFIX + "part"


@dataclass(frozen=True)
class Parts:
    """Typed rows with their features. The holdout also has an `unseen_column` for each stored version."""

    training: Path
    validation: Path
    holdout: Path
    rule: SplitRule


@dataclass(frozen=True)
class Dataset:
    job: Job
    recipe: Recipe
    encoder: Path
    labels: tuple[str, ...]


def unseen_column(version: int) -> str:
    return f"{RESERVED_PREFIX}unseen_{version}"


def split_and_join(run: OpenRun, snapshot: Snapshot) -> Parts:
    with story.step("Split" + " and feature join" * bool(run.views)) as step:
        origins = {part: scan_snapshot(folder) for part, folder in snapshot.folders.items()}
        assigned, rule = _assign(run, snapshot, origins)
        rows = pl.concat(origins.values(), how="diagonal")
        added = {_PART: assigned} | {
            unseen_column(number): np.concatenate([_unseen(run, own, recipe.split, rule) for own in origins.values()])
            for number, recipe in snapshot.recipes.items()
        }
        rows = with_features(run, rows, run.views, run.folder / "features")
        rows = pl.concat([rows, pl.LazyFrame(added)], how="horizontal")
        folders = [run.folder / name for name in ("training", "validation", "holdout")]
        for folder in folders:
            folder.mkdir(exist_ok=True)
        for number, frame in enumerate(rows.collect_batches(chunk_size=BATCH_ROWS)):
            for part, folder in enumerate(folders):
                if len(own := frame.filter(pl.col(_PART) == part)) or not number:
                    write_batch(own, folder, number)
        training, validation, holdout = np.bincount(assigned, minlength=3)
        step.result = f"{training:,} training, {validation:,} validation and {holdout:,} holdout rows, by {rule.by}"
        if rule.by == "hash" and run.table.timestamp:
            step.result += " (there are fewer than three distinct times)"
    return Parts(folders[TRAINING], folders[VALIDATION], folders[HOLDOUT], rule)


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


def encode(run: OpenRun, parts: Parts) -> Dataset:
    with story.step("Encoding") as step:
        recipe = Recipe(table=run.table, views=run.views, split=parts.rule)
        fields, rows, task = recipe.fields, scan_snapshot(parts.training), run.table.task
        count = count_rows(rows)
        labels = _labels(run, rows, count)
        _require_features(run, rows)
        architecture = default_architecture(run.settings.model, task, count, fields)
        wanted = [architecture.field_buckets.get(name) or architecture.buckets or 0 for name in fields.numeric]
        scale = SCALES[architecture.numeric_embedding]
        encoder = fit_encoder(
            rows, count, fields, scale, wanted, architecture.min_count or 1, architecture.max_vocabulary
        )
        if architecture.numeric_embedding in ("edd", "efd", "ld", "td"):  # the staircase has as many as it has
            wanted = [int(encoder.knot_y[end - 1]) + 1 for end in encoder.knot_starts[1:]]
        vocabularies = tuple(np.diff(encoder.starts).tolist())
        shape = Shape(architecture, fields.numeric, tuple(wanted), vocabularies, len(fields.lists), len(labels))

        job = Job(
            shape,
            default_training(run.settings.train, task, count, fields, len(labels)),
            run.folder / "shard-training",
            run.folder / "shard-validation",
        )
        write_shard(_examples(parts.training, encoder, fields, labels), job.training)
        write_shard(_examples(parts.validation, encoder, fields, labels), job.validation)
        safetensors.numpy.save_file(vars(encoder), run.folder / "encoder.safetensors")
        step.result = f"{len(fields.names)} fields, {sum(vocabularies):,} ids" + f", {len(labels):,} segments" * (
            task != "click"
        )
    return Dataset(job, recipe, run.folder / "encoder.safetensors", labels)


def _assign(run: OpenRun, snapshot: Snapshot, origins: dict[int, pl.LazyFrame]) -> tuple[np.ndarray, SplitRule]:
    source = origins[TRAINING]
    validation, holdout = splits.shares(run.table, count_rows(source))
    if run.table.timestamp and splits.has_three_times(source):
        parts, rule = splits.split_by_time(source, validation, holdout)
    elif isinstance(validation, float) and isinstance(holdout, float):
        parts = splits.split_by_draw(splits.draws(source, snapshot.rule, declared_columns(run)), validation, holdout)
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


def _labels(run: OpenRun, rows: pl.LazyFrame, count: int) -> tuple[str, ...]:
    if run.table.task == "click":
        labels = ("score",) if rows.select(pl.col(LABEL).n_unique()).collect().item() == 2 else ()
    else:
        found = rows.select(pl.col(LABEL).explode().drop_nulls().unique()).collect().to_series()
        labels = tuple(sorted(found, key=lambda name: (len(name) if name.isdecimal() else 1 << 30, name)))
    if not labels:
        raise DataRefused(
            f"{run.table.source.path}: the {count:,} rows that the split leaves for training do not hold both classes "
            f"of the label. Add data, or change `split` or `group`."
        )
    return labels


def _require_features(run: OpenRun, rows: pl.LazyFrame) -> None:
    for name, view in run.views.items():
        filled = [pl.col(n).list.len() > 0 if n in view.lists else pl.col(n).is_not_null() for n in view.names]
        if not rows.select(pl.any_horizontal(filled).any()).collect().item():
            raise DataRefused(
                f'View "{name}" has features for none of the training rows. Check that "{", ".join(view.entity)}" is '
                "spelled alike in both sources, and that the view's times and ttl cover the rows."
            )


def _examples(folder: Path, encoder: Encoder, fields: Fields, labels: tuple[str, ...]) -> Iterator[Examples]:
    for frame in read_snapshot(folder):
        weights = frame[WEIGHT].to_numpy() if WEIGHT in frame.columns else np.ones(len(frame))
        yield Examples(
            encoder.encode(rows_of(frame, fields)), labels_of(frame[LABEL], labels), weights.astype(np.float32)
        )
