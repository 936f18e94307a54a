"""What a run does, from top to bottom: prepare, train, judge and ship.

`step` wraps each step. In `adloom run` it makes a Prefect task, and elsewhere it leaves the function as it is.
"""

from collections.abc import Callable
from typing import Any, Protocol

from ..infra import progress
from ..infra.errors import UsageError
from ..infra.registry import RunReport, Version
from .engines.owner import Engines
from .gate.verdict import Verdict
from .steps.backends import IN_PROCESS, Backend, on_ray
from .steps.changes import look_for_changes
from .steps.dataset import encode
from .steps.gate import gate, rivals_of
from .steps.materialize import materialize
from .steps.roll_out import crown, keep_champion, roll_out
from .steps.run import Run
from .steps.sources import fingerprint_of
from .steps.split import Parts, split_and_join
from .steps.train import checkpoints_of, fit, register
from .steps.validate import validate


class Wrap(Protocol):
    def __call__[Function: Callable[..., Any]](self, function: Function, /) -> Function: ...


def plain[Function: Callable[..., Any]](function: Function, /) -> Function:
    return function


def retrain_and_ship(run: Run, engines: Engines, step: Wrap) -> RunReport:
    """Retrain one model, and ship it if it passes the gate. This is `adloom run`."""
    fingerprint = step(fingerprint_of)(run.model)
    if known_outcome := step(look_for_changes)(run.model, run.record, fingerprint):
        return known_outcome
    rivals = step(rivals_of)(run.model)
    parts = prepare(run, rivals, step)
    step(materialize)(run.model.project, run.model.views)
    challenger = train(run, parts, fingerprint, on_ray(run.model, engines), step)
    verdict = judge(run, parts, challenger, rivals, step)
    return ship(run, parts, challenger, verdict, engines, step)


def quick_train(run: Run) -> RunReport:
    """Train and register a version in this process, with no gate and no rollout. This is `adloom train`."""
    if run.model.settings.train.workers > 1:
        progress.say("`adloom train` uses one worker. `adloom run` uses train.workers, on Ray.")
    fingerprint = fingerprint_of(run.model)
    parts = prepare(run, rivals_of(run.model)[:1])
    version = train(run, parts, fingerprint, IN_PROCESS)
    advice = []
    if version.auc is None:
        advice = ["The holdout does not hold both classes, so its AUC is undefined. Add data, or raise split.holdout."]
    return RunReport(run.model.name, version.number, "trained", advice, version.metrics)


def retrain_without_serving(run: Run) -> RunReport:
    """Retrain in this process, and let the gate alone choose the champion. `adloom backtest` replays runs with this."""
    fingerprint = fingerprint_of(run.model)
    if known_outcome := look_for_changes(run.model, run.record, fingerprint):
        return known_outcome
    rivals = rivals_of(run.model)
    parts = prepare(run, rivals)
    challenger = train(run, parts, fingerprint, IN_PROCESS)
    verdict = judge(run, parts, challenger, rivals)
    if verdict.passed:
        crown(run.model, run.record, challenger, verdict)
    return RunReport(run.model.name, challenger.number, verdict.outcome, verdict.reasons, challenger.metrics)


def promote_stored(run: Run, engines: Engines, which: str, force: bool, reason: str) -> RunReport:
    """Judge a stored version on today's data, and ship it. This is `adloom promote`.

    Force overrules the gate, and skips shadow and canary.
    """
    challenger = run.model.registry.version(run.model.name, which)
    rivals = rivals_of(run.model)
    if challenger in rivals[:1]:
        raise UsageError(f'Version {challenger.number} is already the champion of "{run.model.name}".')
    challenger.require_weights()
    run.record.version = challenger.number
    engines.start_serve()
    parts = prepare(run, [*rivals, challenger])
    recipe = parts.snapshot.stored.recipes.get(challenger.number)
    materialize(run.model.project, recipe.views if recipe else {})
    verdict = judge(run, parts, challenger, rivals)
    verdict = verdict.overruled(reason) if force else verdict.asked_for(reason)
    return ship(run, parts, challenger, verdict, engines)


def prepare(run: Run, stored: list[Version], step: Wrap = plain) -> Parts:
    """Check the data, split it, and join its features. The `stored` versions can then be scored on it too."""
    snapshot = step(validate)(run.model, run.scratch, stored, record=run.record, sets_baseline=run.sets_baseline)
    return step(split_and_join)(run.model, run.scratch, snapshot, may_warm_start=True)


def train(run: Run, parts: Parts, fingerprint: str, backend: Backend, step: Wrap = plain) -> Version:
    """Encode the rows, fit a network, and register it as a new version."""
    dataset = step(encode)(run.model, run.scratch, parts, backend.mapper)
    checkpoints = step(checkpoints_of)(run.model, run.record, dataset, fingerprint)
    bundle = step(fit)(run.scratch, dataset, backend, checkpoints)
    return step(register)(run.model, run.scratch, run.record, bundle, parts, fingerprint)


def judge(run: Run, parts: Parts, challenger: Version, rivals: list[Version], step: Wrap = plain) -> Verdict:
    """Compare the challenger with its rivals on rows that none of them has learnt from."""
    return step(gate)(run.model, run.scratch, run.record, parts, challenger, rivals)


def ship(
    run: Run, parts: Parts, challenger: Version, verdict: Verdict, engines: Engines, step: Wrap = plain
) -> RunReport:
    """Roll the challenger out if it has passed the gate, and otherwise keep the champion."""
    if not verdict.passed:
        return keep_champion(run.model, challenger, verdict.outcome, verdict.reasons)
    engines.wait_for("Serve")
    return step(roll_out)(run.model, run.scratch, run.record, parts, challenger, verdict, engines.addresses)
