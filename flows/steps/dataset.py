"""From split rows to a training job: fits the encoder, and writes encoded shards."""

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl
import safetensors.numpy

from ...features.encoding.encoder import Encoder
from ...features.encoding.fitting import add_new_keys, drop_absent_keys, fit_encoder
from ...features.encoding.scales import SCALES, STAIRCASES, quantile
from ...features.recipe import Recipe
from ...features.rows import write_shard
from ...features.settings import Fields
from ...features.sources.columns import TIME, WEIGHT
from ...features.sources.snapshot import count_rows, read_snapshot, scan_snapshot
from ...infra import progress
from ...infra.errors import DataRefused
from ...infra.ray_tasks import Mapper
from ...infra.threads import thread_map
from ...trainers.bundle_files import CHECKED_ENCODER, ENCODER, HISTORY
from ...trainers.evaluation import distinct_labels
from ...trainers.job import TrainingJob
from ...trainers.models.shape import Shape
from ...trainers.settings import DataSize, ResolvedArchitecture, ResolvedTraining
from ...trainers.tasks import Task, task_named
from ...trainers.user_code.snapshot import take_snapshot
from .history import training_examples
from .newest_rows import encode_newest_rows
from .scratch import Scratch
from .spec import ModelSpec
from .split import Parts
from .warm_start import WarmStart

HISTORY_BUCKETS = 8  # the effect of each figure of a history is smooth


@dataclass(frozen=True)
class Dataset:
    job: TrainingJob
    recipe: Recipe
    labels: tuple[str, ...]
    bundle_files: Path  # a folder with the files of the bundle that training does not write, such as the encoder


@dataclass(frozen=True)
class _Plan:
    """What a run will train, with every setting resolved."""

    encoder: Encoder
    shape: Shape
    settings: ResolvedTraining
    labels: tuple[str, ...]


def encode(model: ModelSpec, scratch: Scratch, parts: Parts, mapper: Mapper = thread_map) -> Dataset:
    """Fit the encoder on the training rows, and write those and the validation rows as shards."""
    with progress.step("Encoding") as step:
        task = task_named(model.table.task)
        fields = parts.recipe.network_fields
        folder = scratch.fresh_folder("dataset")
        rows = scan_snapshot(parts.training)
        _require_features(model, rows)

        start = None
        if parts.warm_start:
            start = folder / "start"
            plan = _plan_to_continue(parts, parts.warm_start, start)
        else:
            plan = _plan_from_scratch(model, task, parts.recipe, rows)
        job = TrainingJob(
            task=task,
            shape=plan.shape,
            settings=plan.settings,
            training=folder / "training",
            validation=folder / "validation",
            start=start,
        )

        encode_frame = partial(training_examples, parts.recipe, plan.encoder, plan.labels)
        training = read_snapshot(parts.training)
        if parts.recipe.history and not parts.warm_start:
            training = _weighted_by_age(training, rows)
        write_shard(mapper(encode_frame, training), job.training)
        write_shard(mapper(encode_frame, read_snapshot(parts.validation)), job.validation)

        bundle_files = scratch.fresh_folder("bundle-files")
        encoders = {ENCODER: plan.encoder}
        if parts.recipe.split.learnt_until:
            newest = encode_newest_rows(parts, plan.encoder, plan.shape, plan.labels, folder / "newest", mapper)
            job = replace(job, newest=newest.shard, newest_shape=newest.shape)
            encoders = {CHECKED_ENCODER: plan.encoder, ENCODER: newest.encoder}
        for name, encoder in encoders.items():
            safetensors.numpy.save_file(encoder.arrays(), bundle_files / name)
        if parts.history:
            shutil.copyfile(parts.history, bundle_files / HISTORY)

        step.result = f"{len(fields.names)} fields, {plan.shape.ids:,} ids"
        if task.has_named_labels:
            step.result += f", {len(plan.labels):,} segments"
    return Dataset(job=job, recipe=parts.recipe, labels=plan.labels, bundle_files=bundle_files)


def _plan_from_scratch(model: ModelSpec, task: Task, recipe: Recipe, rows: pl.LazyFrame) -> _Plan:
    """Resolve the settings for these rows, which happens here and nowhere else, and fit a new encoder."""
    fields = recipe.network_fields
    count = count_rows(rows)
    labels = task.label_names(distinct_labels(rows))
    if not labels:
        raise DataRefused(
            f"{model.table.source.name}: the {count:,} rows that the split leaves for training do not hold both "
            f"classes of the label. Add data, or change `split` or `group`."
        )
    size = DataSize(
        rows=count,
        numeric_fields=len(fields.numeric),
        list_fields=len(fields.lists),
        labels=len(labels),
        has_history=recipe.history is not None,
        is_split_by_time=recipe.split.by == "time",
    )
    architecture = model.settings.model.resolve(task.architecture_defaults(model.settings.model, size))
    settings = model.settings.train.resolve(task.training_defaults(size))

    history = recipe.history.columns if recipe.history else ()
    asked_buckets = dict.fromkeys(history, HISTORY_BUCKETS) | architecture.field_buckets
    encoder, buckets = _fit_encoder(rows, count, fields, replace(architecture, field_buckets=asked_buckets))
    shape = Shape(
        architecture=architecture,
        fields=encoder.fields,
        buckets=buckets,
        table_sizes=encoder.table_sizes,
        labels=len(labels),
        history=history,
        ids_with_history=recipe.history.ids if recipe.history else (),
        code=take_snapshot(architecture.backbone, model.workspace.root),
    )
    return _Plan(encoder=encoder, shape=shape, settings=settings, labels=labels)


def _fit_encoder(
    rows: pl.LazyFrame, count: int, fields: Fields, architecture: ResolvedArchitecture
) -> tuple[Encoder, dict[str, int]]:
    """Fit the encoder, and say how many buckets each numeric field has."""
    scale = SCALES.get(architecture.numeric_embedding, quantile)
    buckets = [architecture.field_buckets.get(name, architecture.buckets) for name in fields.numeric]
    encoder = fit_encoder(
        rows, count, fields, scale, buckets, min_count=architecture.min_count, cap=architecture.max_vocabulary
    )
    if scale in STAIRCASES:  # the data decides how many steps each has, and its last knot is the last bucket's number
        buckets = [int(encoder.knot_y[end - 1]) + 1 for end in encoder.knot_starts[1:]]
    return encoder, dict(zip(fields.numeric, buckets, strict=True))


def _plan_to_continue(parts: Parts, warm_start: WarmStart, start: Path) -> _Plan:
    """Keep the champion's settings and labels, renew its tables' keys, and write its weights to `start`."""
    manifest = warm_start.bundle.manifest
    architecture = manifest.shape.architecture
    kept, kept_ids = drop_absent_keys(warm_start.bundle.encoder, parts.all_rows, parts.recipe.table.names)
    encoder, id_sources = add_new_keys(
        kept, scan_snapshot(parts.training), min_count=architecture.min_count, cap=architecture.max_vocabulary
    )
    warm_start.write(kept_ids[id_sources], start)
    return _Plan(
        encoder=encoder,
        shape=replace(manifest.shape, table_sizes=encoder.table_sizes),
        settings=manifest.training,
        labels=manifest.labels,
    )


def _weighted_by_age(frames: Iterable[pl.DataFrame], rows: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """Have the oldest of `rows` count a quarter as much as the newest, which also have the fullest history."""
    time = pl.col(TIME).to_physical()
    oldest, newest = rows.select(oldest=time.min(), newest=time.max()).collect().row(0)
    recency = 4.0 ** ((time - oldest) / max(1, newest - oldest))
    mean_recency = rows.select(recency.mean()).collect().item()
    for frame in frames:
        weight = pl.col(WEIGHT) if WEIGHT in frame.columns else 1.0
        yield frame.with_columns((recency / mean_recency * weight).alias(WEIGHT))


def _require_features(model: ModelSpec, rows: pl.LazyFrame) -> None:
    """Refuse rows of which none has found any feature in one of the views."""
    for view_name, view in model.views.items():
        lists = view.by_form.lists
        is_filled = [
            pl.col(name).list.len() > 0 if name in lists else pl.col(name).is_not_null() for name in view.names
        ]
        if not rows.select(pl.any_horizontal(is_filled).any()).collect().item():
            raise DataRefused(
                f'View "{view_name}" has features for none of the training rows. Check that "{", ".join(view.entity)}" '
                "is spelled alike in both sources, and that the view's times and ttl cover the rows."
            )
