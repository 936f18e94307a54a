"""Ships a version that has passed the gate, or reports why the champion stays."""

from contextlib import suppress
from functools import partial

import polars as pl

from ...features.recipe import Recipe
from ...features.sources.columns import LABEL, TIME, input_columns
from ...features.sources.snapshot import scan_snapshot, thinned
from ...features.store.lookup import Lookups
from ...infra import story
from ...infra.errors import Unreachable
from ...infra.registry import Outcome, RunReport, Version
from ...infra.registry.locks import MATERIALIZING
from ...trainers.bundle import Bundle, bundle_of
from ..engines.owner import Addresses
from ..gate.verdict import Verdict
from ..rollout import parity
from ..rollout.feature_parity import check_features
from ..rollout.replay import Replayer, Stopped, request_rows
from ..rollout.stages import Stages, await_replicas
from .holdout import holdout_for
from .run import OpenRun
from .sources import declared_columns
from .split import Parts
from .validate import Snapshot

SAMPLE_ROWS = 200


def roll_out(
    run: OpenRun, version: Version, verdict: Verdict, snapshot: Snapshot, parts: Parts, addresses: Addresses
) -> RunReport:
    stages = Stages(run.registry, addresses.deployment, version, run.settings.rollout)
    notes = []
    try:
        with story.step("Rollout on Ray Serve") as step, addresses.client() as client:
            with stages.leased(run.id or 0):
                replayer, bundle = Replayer(client, run.name), bundle_of(run.workspace, version)
                if version.number not in snapshot.obstacles:
                    _check_parity(run, replayer, version, bundle, parts)
                if verdict.champion and not verdict.forced:
                    champion = snapshot.recipes[verdict.champion]
                    rows = _live_rows(run, parts, [champion, bundle.manifest.recipe])
                    notes = stages.trial(partial(replayer.send, rows), verdict.score_ratio, step)
                    if new := [name for name in bundle.manifest.recipe.required if name not in champion.required]:
                        notes.append(f"From now on, requests must also send: {', '.join(new)}.")
                if run.settings.rollout.approval and not verdict.forced:
                    stages.await_approval()
                stages.promote(verdict.champion, verdict.clear_win, " ".join(verdict.reasons))
            with suppress(Unreachable):  # it is promoted, and the step must not be tried again
                await_replicas(
                    run.registry, addresses.deployment, run.name, lambda s: s["champion"] == version.number, 10
                )
            step.result = f"version {version.number} is the champion"
    except Stopped as stop:
        return keep_champion(run, version, "rolled_back", [str(stop)])
    return RunReport(run.name, version.number, "promoted", verdict.reasons + notes, version.metrics)


def keep_champion(run: OpenRun, version: Version, outcome: Outcome, reasons: list[str]) -> RunReport:
    name, number, champion = run.name, version.number, run.registry.aliases_of(run.name).champion
    ways_forward = [
        f"Version {champion} stays the champion." if champion else "There is still no champion.",
        f"Try version {number}: adloom predict {name} FILE --version {number}",
        f'Ship it anyway: adloom promote {name} {number} --force --reason "..."',
    ]
    return RunReport(name, number, outcome, reasons + ways_forward, version.metrics)


def _check_parity(run: OpenRun, replayer: Replayer, version: Version, bundle: Bundle, parts: Parts) -> None:
    recipe = bundle.manifest.recipe
    sample = thinned(holdout_for(run, parts, version.number, recipe).drop(LABEL, TIME, strict=False), SAMPLE_ROWS)
    if sample.is_empty():
        return
    parity.check_scores(replayer, version.number, bundle, sample)
    if recipe.views:
        from ...features.store.repository import Repository

        # A scheduled materialization in between would change one side of the comparison.
        with run.registry.locks.hold(MATERIALIZING):
            join = Repository(run.workspace, run.registry).join
            check_features(Lookups(run.workspace, run.registry), join, recipe.views, sample)


def _live_rows(run: OpenRun, parts: Parts, recipes: list[Recipe]) -> list[dict[str, object]]:
    """Rows with every input that any of the recipes needs. A number will do as a key, but not the reverse."""
    declared, columns = declared_columns(run), {}
    for recipe in recipes:
        for column in input_columns(recipe.table, recipe.views):
            if column.name not in columns or column.name in recipe.table.numeric:
                columns[column.name] = pl.col(column.among(declared).target)
    return request_rows(thinned(scan_snapshot(parts.holdout).select(**columns), SAMPLE_ROWS))
