"""Whether a run can continue from the champion, on which rows, and from which weights."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import safetensors.torch

from ...features.recipe import Recipe
from ...features.sources.columns import LABEL, TIME
from ...features.splits import HOLDOUT, TRAINING, VALIDATION
from ...infra.errors import AdloomError
from ...infra.registry import Version
from ...trainers.bundle import Bundle, bundle_of
from ...trainers.bundle_files import MEMORY, WEIGHTS
from ...trainers.loop.warm import regrown
from .spec import ModelSpec

LEARNT = 3  # the part of rows that the champion has learnt from already
FEWEST_NEW_ROWS = 1000
VALIDATION_SHARE = 0.1


class CannotContinue(Exception):
    """Says why the run must train from scratch."""


@dataclass(frozen=True)
class WarmStart:
    version: Version
    bundle: Bundle

    @property
    def runs(self) -> int:
        """In a row that have continued from another, this one included."""
        return self.bundle.manifest.lineage.get("warm_runs", 0) + 1

    def write(self, sources: np.ndarray, folder: Path) -> None:
        """The champion's weights and memory, in which id i has the row of its id `sources[i]`."""
        assert self.bundle.memory
        weights, memory = regrown(self.bundle.network, safetensors.torch.load_file(self.bundle.memory), sources)
        folder.mkdir()
        safetensors.torch.save_file(weights, folder / WEIGHTS)
        safetensors.torch.save_file(memory, folder / MEMORY)


def shaping_of(model: ModelSpec) -> str:
    """A digest of the settings that a continued model must share with the one before it."""
    settings = model.settings.model_dump_json(include={"model", "train"}, exclude_defaults=True)
    table = model.table.model_dump_json(exclude={"source", "split", "expectations"}, exclude_defaults=True)
    return hashlib.sha256("".join([settings, table, *(v.digest() for v in model.views.values())]).encode()).hexdigest()


def plan_warm_start(
    model: ModelSpec, rows: pl.LazyFrame, parts: np.ndarray, recipe: Recipe
) -> tuple[WarmStart, np.ndarray]:
    """With each row's new part: those after the champion's cut-off train and validate."""
    if not (champion := model.registry.champion(model.name)):
        raise CannotContinue("there is no champion")
    try:
        start = WarmStart(champion, bundle_of(model.workspace, champion))
    except AdloomError:
        raise CannotContinue("the champion does not load") from None
    manifest = start.bundle.manifest
    if manifest.lineage.get("settings") != shaping_of(model) or manifest.recipe.derivation != recipe.derivation:
        raise CannotContinue("the settings have changed")
    if not (cut := manifest.recipe.split.fitted_until) or not recipe.split.fitted_until:
        raise CannotContinue("the split is not by time")
    if start.runs > model.settings.train.warm_runs:
        raise CannotContinue(f"the last {start.runs - 1} versions were warm starts")
    times, after = rows.select(pl.col(TIME).to_physical(), after=pl.col(TIME) > cut).collect()
    times, new = times.to_numpy(), after.to_numpy() & (parts < HOLDOUT)
    if new.sum() < FEWEST_NEW_ROWS:
        raise CannotContinue(f"only {new.sum():,} rows outside the holdout are new")
    if model.table.task == "segments":
        labels = rows.filter(pl.col(TIME) > cut).select(pl.col(LABEL).explode().drop_nulls().unique()).collect()
        if set(labels[LABEL]) - set(manifest.labels):
            raise CannotContinue("there are new segments")
    last = np.quantile(times[new], 1 - VALIDATION_SHARE, method="lower")
    parts = np.where(parts == HOLDOUT, parts, LEARNT)
    parts[new] = np.where(times[new] > last, VALIDATION, TRAINING)
    return start, parts
