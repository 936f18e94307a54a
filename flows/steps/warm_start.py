"""Whether a run can continue from the champion, on which rows, and from which weights."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import safetensors.torch

from ...features.recipe import Recipe
from ...features.sources.columns import TIME
from ...features.splits import HOLDOUT, TRAINING, VALIDATION
from ...infra.errors import AdloomError
from ...infra.registry import Version
from ...trainers.bundle import Bundle, bundle_of
from ...trainers.evaluation import distinct_labels
from ...trainers.job import write_starting_point
from ...trainers.loop.warm import grown
from ...trainers.manifest import Manifest, manifest_of
from ...trainers.user_code.snapshot import take_snapshot
from .row_digests import daily_digests, first_changed_day
from .spec import ModelSpec

LEARNT = 3  # a fourth part of the split, for the rows that the champion has learnt already, and that are not replayed
FEWEST_NEW_ROWS = 100
FEWEST_FOR_THRESHOLDS = 1000  # new rows, where each label's threshold is fitted on the validation rows
VALIDATION_SHARE = 0.1  # of the new rows
REPLAYED_PER_NEW_ROW = 3  # old rows that are learnt again, so that the network does not forget them
FEWEST_REPLAYED = 20_000
RECENT_RUNS = 20  # that are searched for a version that was held back


class CannotContinue(Exception):
    """Says why the run must train from scratch."""


@dataclass(frozen=True)
class WarmStart:
    version: Version
    bundle: Bundle  # as it was before it learnt its holdout, since the new version is checked on some of those rows

    @property
    def runs(self) -> int:
        """How many warm starts in a row lead to the new version, this one included."""
        return self.bundle.manifest.lineage.warm_runs + 1

    def write(self, id_sources: np.ndarray, folder: Path) -> None:
        """Write the champion's weights and optimizer state, in which id i starts as its old id `id_sources[i]`."""
        optimizer_state = safetensors.torch.load_file(self.bundle.warm_state)
        write_starting_point(grown(self.bundle.network, optimizer_state, id_sources), folder)


def wants_warm_start(model: ModelSpec) -> bool:
    """Follow `train.warm_start`. Where that is left open, follow what it came to for the champion."""
    asked = model.settings.train.warm_start
    if asked is not None:
        return asked
    champion = model.registry.champion(model.name)
    try:
        return champion is not None and manifest_of(model.workspace, champion).training.warm_start
    except AdloomError:  # the gate reports a champion that does not load
        return False


def plan_warm_start(
    model: ModelSpec, rows: pl.LazyFrame, parts: np.ndarray, recipe: Recipe
) -> tuple[WarmStart, np.ndarray]:
    """Give the champion to continue from, and each row's new part of the split, or raise CannotContinue.

    The rows after the champion's cut-off are for training and validation, and a sample of those before it is for
    training too. The holdout stays as it is.
    """
    start = _load_champion(model)
    manifest = start.bundle.manifest
    _require_same_setup(model, manifest, recipe)
    cut_off = manifest.recipe.split.fitted_until
    if not cut_off or not recipe.split.fitted_until:
        raise CannotContinue("the split is not by time")
    if start.runs > model.settings.train.warm_runs:
        raise CannotContinue(f"the last {start.runs - 1} versions were warm starts")
    _require_none_held_back(model, start.version)

    after_cut_off = pl.col(TIME) > cut_off
    times, is_after = rows.select(pl.col(TIME).to_physical(), is_after=after_cut_off).collect()
    is_new = is_after.to_numpy() & (parts < HOLDOUT)
    if is_new.sum() < (FEWEST_FOR_THRESHOLDS if manifest.task.selects_labels else FEWEST_NEW_ROWS):
        raise CannotContinue(f"only {is_new.sum():,} rows outside the holdout are new")
    if manifest.task.has_named_labels and set(distinct_labels(rows.filter(after_cut_off))) - set(manifest.labels):
        raise CannotContinue("there are new segments")
    learnt_days = manifest.lineage.daily_digests
    if learnt_days and (day := first_changed_day(learnt_days, daily_digests(model, rows, cut_off))):
        raise CannotContinue(f"the rows of {day} have changed since the champion learnt them")

    new_times = times.to_numpy()[is_new]
    last_training_time = np.quantile(new_times, 1 - VALIDATION_SHARE, method="lower")
    new_parts = np.where(parts == HOLDOUT, parts, LEARNT)
    new_parts[is_new] = np.where(new_times > last_training_time, VALIDATION, TRAINING)
    old_rows = np.flatnonzero(~is_after.to_numpy() & (parts < HOLDOUT))
    replayed = min(len(old_rows), max(FEWEST_REPLAYED, REPLAYED_PER_NEW_ROW * len(new_times)))
    random = np.random.default_rng([model.settings.train.seed, start.runs])
    new_parts[random.choice(old_rows, replayed, replace=False)] = TRAINING
    return start, new_parts


def _load_champion(model: ModelSpec) -> WarmStart:
    champion = model.registry.champion(model.name)
    if not champion:
        raise CannotContinue("there is no champion")
    try:
        return WarmStart(champion, bundle_of(model.workspace, champion).checked)
    except AdloomError:
        raise CannotContinue("the champion does not load") from None


def _require_none_held_back(model: ModelSpec, champion: Version) -> None:
    """Start afresh once a later version has not shipped, so that a fault of continuing cannot stall a model."""
    for run in model.registry.runs(model.name, RECENT_RUNS):
        if run.verdict and run.verdict.champion == champion.number and not run.is_experiment:
            raise CannotContinue(f"version {run.version} did not replace the champion")


def _require_same_setup(model: ModelSpec, champion: Manifest, recipe: Recipe) -> None:
    settings_digest = model.settings.warm_start_digest(model.views.values())
    if champion.lineage.settings != settings_digest or champion.recipe.derivation != recipe.derivation:
        raise CannotContinue("the settings have changed")
    if champion.shape.code != take_snapshot(model.settings.model.backbone, model.workspace.root):
        raise CannotContinue("the backbone's code has changed")
