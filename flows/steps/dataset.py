"""From split rows to a training job: fits the encoder, and writes encoded shards."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl
import safetensors.numpy

from ...features.encoding.encoder import Encoder
from ...features.encoding.fitting import fit_encoder, grow_encoder
from ...features.encoding.frames import examples_of
from ...features.encoding.scales import SCALES
from ...features.recipe import Recipe
from ...features.rows import write_shard
from ...features.settings import Fields
from ...features.sources.columns import LABEL
from ...features.sources.snapshot import count_rows, read_snapshot, scan_snapshot
from ...infra import progress
from ...infra.errors import DataRefused
from ...infra.ray_tasks import Mapper
from ...infra.threads import thread_map
from ...trainers.defaults import default_architecture, default_training
from ...trainers.job import TrainingJob
from ...trainers.models.shape import Shape
from .scratch import Scratch
from .spec import ModelSpec
from .split import Parts
from .warm_start import WarmStart


@dataclass(frozen=True)
class Dataset:
    job: TrainingJob
    recipe: Recipe
    encoder: Path
    labels: tuple[str, ...]


def encode(model: ModelSpec, scratch: Scratch, parts: Parts, mapper: Mapper = thread_map) -> Dataset:
    with progress.step("Encoding") as step:
        recipe, folder = parts.recipe, scratch.fresh_folder("dataset")
        rows, shards = scan_snapshot(parts.training), (folder / "training", folder / "validation")
        _require_features(model, rows)
        if warm := parts.warm_start:
            encoder, shape, labels = _grown(warm, rows, folder / "start")
            job = TrainingJob(
                shape, replace(warm.bundle.manifest.training, refit=False), *shards, start=folder / "start"
            )
        else:
            encoder, shape, labels = _fitted(model, recipe.fields, rows, count := count_rows(rows))
            job = TrainingJob(
                shape,
                default_training(model.settings.train, model.table.task, count, recipe.fields, len(labels)),
                *shards,
            )
        for source, shard in zip((parts.training, parts.validation), shards, strict=True):
            write_shard(mapper(partial(examples_of, encoder, recipe.fields, labels), read_snapshot(source)), shard)
        safetensors.numpy.save_file(vars(encoder), folder / "encoder.safetensors")
        segments = f", {len(labels):,} segments" * (model.table.task != "click")
        step.result = f"{len(recipe.fields.names)} fields, {sum(shape.vocabularies):,} ids{segments}"
    return Dataset(job, recipe, folder / "encoder.safetensors", labels)


def _fitted(model: ModelSpec, fields: Fields, rows: pl.LazyFrame, count: int) -> tuple[Encoder, Shape, tuple[str, ...]]:
    labels = _labels(model, rows, count)
    architecture = default_architecture(model.settings.model, model.table.task, count, fields)
    wanted = [architecture.field_buckets.get(name) or architecture.buckets or 0 for name in fields.numeric]
    scale = SCALES.get(architecture.numeric_embedding, SCALES["autodis"])
    encoder = fit_encoder(rows, count, fields, scale, wanted, architecture.min_count or 1, architecture.max_vocabulary)
    if architecture.numeric_embedding in ("edd", "efd", "ld", "td"):  # the staircase has as many as it has
        wanted = [int(encoder.knot_y[end - 1]) + 1 for end in encoder.knot_starts[1:]]
    shape = Shape(architecture, fields.numeric, tuple(wanted), encoder.vocabularies, len(fields.lists), len(labels))
    return encoder, shape, labels


def _grown(warm: WarmStart, rows: pl.LazyFrame, start: Path) -> tuple[Encoder, Shape, tuple[str, ...]]:
    bundle, shape = warm.bundle, warm.bundle.manifest.shape
    limits = shape.architecture.min_count or 1, shape.architecture.max_vocabulary
    encoder, sources = grow_encoder(bundle.encoder, rows, bundle.fields, *limits)
    warm.write(sources, start)
    return encoder, replace(shape, vocabularies=encoder.vocabularies), bundle.manifest.labels


def _labels(model: ModelSpec, rows: pl.LazyFrame, count: int) -> tuple[str, ...]:
    if model.table.task == "click":
        labels = ("score",) if rows.select(pl.col(LABEL).n_unique()).collect().item() == 2 else ()
    else:
        found = rows.select(pl.col(LABEL).explode().drop_nulls().unique()).collect().to_series()
        labels = tuple(sorted(found, key=lambda name: (len(name) if name.isdecimal() else 1 << 30, name)))
    if not labels:
        raise DataRefused(
            f"{model.table.source.name}: the {count:,} rows that the split leaves for training do not hold both "
            f"classes of the label. Add data, or change `split` or `group`."
        )
    return labels


def _require_features(model: ModelSpec, rows: pl.LazyFrame) -> None:
    for name, view in model.views.items():
        filled = [pl.col(n).list.len() > 0 if n in view.lists else pl.col(n).is_not_null() for n in view.names]
        if not rows.select(pl.any_horizontal(filled).any()).collect().item():
            raise DataRefused(
                f'View "{name}" has features for none of the training rows. Check that "{", ".join(view.entity)}" is '
                "spelled alike in both sources, and that the view's times and ttl cover the rows."
            )
