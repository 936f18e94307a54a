"""Ships a version that has passed the gate, or reports why the champion stays."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import polars as pl

from ...features.recipe import Recipe
from ...features.settings import RESERVED_PREFIX
from ...features.sources.columns import LABEL, TIME
from ...features.sources.snapshot import evenly_spaced_rows, scan_snapshot
from ...features.store.lookup import Lookups
from ...infra import progress
from ...infra.errors import Unreachable
from ...infra.registry import Outcome, RunReport, Version, transitions
from ...infra.registry.locks import MATERIALIZING
from ...trainers.bundle import Bundle, bundle_of
from ..engines.addresses import Addresses
from ..gate.verdict import Verdict
from ..rollout import parity
from ..rollout.feature_parity import check_features
from ..rollout.replay import Replayer, Stopped
from ..rollout.replicas import await_replicas
from ..rollout.stages import Stages
from .holdout import holdout_for, raw_requests
from .materialize import materialize
from .recipes import raw_columns
from .record import RunRecord
from .scratch import Scratch
from .spec import ModelSpec
from .split import Parts

SAMPLE_ROWS = 200
SWITCH_WAIT_S = 10  # for every replica to serve the new champion
_ROW = RESERVED_PREFIX + "whole_row"


def roll_out(
    model: ModelSpec,
    scratch: Scratch,
    record: RunRecord,
    parts: Parts,
    version: Version,
    verdict: Verdict,
    addresses: Addresses,
) -> RunReport:
    """Load the version on every replica, check it there, try it on traffic, and make it the champion."""
    stages = Stages(model.registry, addresses.deployment, version, model.settings.rollout)
    stored = parts.snapshot.stored
    notes = []
    try:
        with progress.step("Rollout on Ray Serve") as step, addresses.client() as client:
            with stages.leased(record.id):
                replayer = Replayer(client, model.name)
                bundle = bundle_of(model.workspace, version)
                if version.number not in stored.obstacles:
                    _check_parity(model, scratch, replayer, version, bundle, parts)
                if verdict.champion and not verdict.forced:
                    old_recipe = stored.recipes[verdict.champion]
                    rows = _rows_to_replay(model, parts, [old_recipe, bundle.manifest.recipe])
                    notes += stages.trial(partial(replayer.send, rows), verdict.score_ratio, step)
                    notes += _note_new_inputs(old_recipe, bundle.manifest.recipe)
                if model.settings.rollout.approval and not verdict.forced:
                    stages.await_approval()
                stages.promote(verdict.champion, verdict.clear_win, " ".join(verdict.reasons))
            with suppress(Unreachable):  # it is promoted, and the step must not be tried again
                await_replicas(
                    model.registry,
                    addresses.deployment,
                    model.name,
                    lambda state: state.champion == version.number,
                    SWITCH_WAIT_S,
                )
            step.result = f"version {version.number} is the champion"
    except Stopped as stop:
        return keep_champion(model, version, "rolled_back", [str(stop)])
    return RunReport(model.name, version.number, "promoted", verdict.reasons + notes, version.metrics)


def crown(model: ModelSpec, record: RunRecord, version: Version, verdict: Verdict) -> None:
    """Make a version the champion with no rollout, in a registry that no replica follows."""
    transitions.begin_rollout(model.registry, version, record.id)
    reason = " ".join(verdict.reasons)
    transitions.promote(model.registry, version, replaces=verdict.champion, anchors=verdict.clear_win, reason=reason)


def keep_champion(model: ModelSpec, version: Version, outcome: Outcome, reasons: list[str]) -> RunReport:
    """Report why a version was not shipped, and what can be done about it."""
    champion = model.registry.aliases_of(model.name).champion
    ways_forward = [
        f"Version {champion} stays the champion." if champion else "There is still no champion.",
        f"Try version {version.number}: adloom predict {model.name} FILE --version {version.number}",
        f'Ship it anyway: adloom promote {model.name} {version.number} --force --reason "..."',
    ]
    return RunReport(model.name, version.number, outcome, reasons + ways_forward, version.metrics)


def _note_new_inputs(old: Recipe, new: Recipe) -> list[str]:
    names = [name for name in new.required if name not in old.required]
    return [f"From now on, requests must also send: {', '.join(names)}."] if names else []


def _check_parity(
    model: ModelSpec, scratch: Scratch, replayer: Replayer, version: Version, bundle: Bundle, parts: Parts
) -> None:
    """Check that replicas give holdout rows the scores and features that they get offline."""
    recipe = bundle.manifest.recipe
    # The holdout's own columns ride along under other names, so that both views of a row stay together.
    holdout = holdout_for(model, scratch, parts, version.number, recipe, kept=[pl.struct(pl.all()).alias(_ROW)])
    sample = evenly_spaced_rows(
        holdout.filter(_has_raw_values(parts, [recipe], pl.col(_ROW).struct.field)), SAMPLE_ROWS
    )
    if sample.is_empty():
        return
    requests = raw_requests(model, parts, [recipe], sample[_ROW].struct.unnest())
    sample = sample.drop(_ROW, LABEL, TIME, strict=False)
    parity.check_scores(replayer, version.number, bundle, sample, requests)
    if recipe.views:
        from ...features.store.repository import Repository

        if not all(scratch.pinned_views.is_current(*view) for view in recipe.views.items()):
            materialize(model.project, recipe.views)  # its newer rows may not be online yet
        # A scheduled materialization in between would change one side of the comparison.
        with model.registry.locks.hold(MATERIALIZING):
            join = Repository(model.workspace, model.registry).join
            check_features(Lookups(model.workspace, model.registry), join, recipe.views, sample)


def _rows_to_replay(model: ModelSpec, parts: Parts, recipes: list[Recipe]) -> list[dict[str, object]]:
    rows = scan_snapshot(parts.holdout).filter(_has_raw_values(parts, recipes, pl.col))
    return raw_requests(model, parts, recipes, evenly_spaced_rows(rows, SAMPLE_ROWS))


def _has_raw_values(parts: Parts, recipes: list[Recipe], column: Callable[[str], pl.Expr]) -> pl.Expr:
    """Select the rows that a client could send. Those that `label_entities` adds come from no file."""
    targets = [raw.target for recipe in recipes for raw in raw_columns(recipe, parts.derivation)]
    return pl.all_horizontal(True, *(column(target).is_not_null() for target in targets))
