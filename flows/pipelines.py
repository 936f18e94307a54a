"""The orders in which steps run. `step` wraps each one: Prefect makes it a task, and the quick loop leaves it be."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from ..infra import progress
from ..infra.errors import UsageError
from ..infra.registry import RunReport, Version
from ..trainers.job import TrainingJob
from ..trainers.loop.fit import Epoch
from .engines.owner import Engines
from .gate.verdict import Verdict
from .steps.dataset import encode
from .steps.gate import earlier_verdict, gate, rivals
from .steps.materialize import materialize
from .steps.roll_out import keep_champion, roll_out
from .steps.run import OpenRun
from .steps.sources import fingerprint_of
from .steps.split import Parts, split_and_join
from .steps.train import fit, register
from .steps.validate import Snapshot, validate


class Wrap(Protocol):
    def __call__[Function: Callable[..., Any]](self, function: Function, /) -> Function: ...


def plain[Function: Callable[..., Any]](function: Function, /) -> Function:
    return function


def quick_train(run: OpenRun) -> RunReport:
    """Check, fit, evaluate and register, in this process."""
    if run.settings.train.workers > 1:
        progress.say("`adloom train` uses one worker. `adloom run` uses train.workers, on Ray.")
    run.fingerprint = fingerprint_of(run)
    parts = split_and_join(run, validate(run, rivals(run)[:1]))
    version = register(run, fit(run, encode(run, parts)), parts)
    undefined = "The holdout does not hold both classes, so its AUC is undefined. Add data, or raise split.holdout."
    reasons = [undefined] * (version.auc is None)
    return RunReport(run.name, version.number, "trained", reasons, version.metrics)


def retrain_and_ship(run: OpenRun, engines: Engines, step: Wrap) -> RunReport:
    """Retrain one model, and ship it if it passes the gate."""
    against, settled = step(look_for_changes)(run)
    if settled:
        return settled

    def on_ray(job: TrainingJob, output: Path, report: Callable[[Epoch], None]) -> None:
        engines.connect_ray()
        from ..trainers.ray_train import Cluster, run_job_on_ray
        from ..trainers.ray_worker import SMALL_BATCH

        if (job.settings.batch_size or 0) <= SMALL_BATCH:  # training then leaves a core free
            engines.start_serve()
        cluster = Cluster(run.workspace, run.work, run.project.settings.serving.replicas.min)
        run_job_on_ray(job, output, report, cluster if engines.addresses.cluster else None)

    snapshot = step(validate)(run, against)
    step(materialize)(run.project, run.views)
    parts = step(split_and_join)(run, snapshot)
    dataset = step(encode)(run, parts, engines.mapper)
    bundle = step(fit)(run, dataset, on_ray, "Training on Ray Train")
    engines.start_serve()
    challenger = step(register)(run, bundle, parts)
    verdict = step(gate)(run, challenger, against, snapshot, parts)
    return _ship(run, challenger, verdict, snapshot, parts, engines, step)


def look_for_changes(run: OpenRun) -> tuple[list[Version], RunReport | None]:
    """The versions to beat, and the run's outcome if nothing has changed that could change it."""
    against, run.fingerprint = rivals(run), fingerprint_of(run)
    champion = against[0] if against else None
    if champion and champion.fingerprint == run.fingerprint:
        reason = f"Version {champion.number}, the champion, came from this very data and these settings."
        return against, RunReport(run.name, champion.number, "unchanged", [reason], champion.metrics)
    if found := earlier_verdict(run, champion):
        (version, earlier), verdict = found, found[1].verdict or {}
        run.record(checks=earlier.checks, verdict=verdict)
        reasons = [*verdict["reasons"], f"Nothing has changed since run {earlier.id}, so nothing was trained."]
        return against, keep_champion(run, version, verdict["outcome"], reasons)
    return against, None


def promote_stored(run: OpenRun, engines: Engines, which: str, force: bool, reason: str) -> RunReport:
    """Gate a stored version on today's data, and ship it. Force overrules the gate, and skips shadow and canary."""
    challenger, against = run.registry.version(run.name, which), rivals(run)
    if against and against[0] == challenger:
        raise UsageError(f'Version {challenger.number} is already the champion of "{run.name}".')
    challenger.require_weights()
    run.version = challenger.number
    engines.start_serve()
    snapshot = validate(run, [*against, challenger])
    recipe = snapshot.recipes.get(challenger.number)
    materialize(run.project, recipe.views if recipe else {})
    parts = split_and_join(run, snapshot)
    verdict = gate(run, challenger, against, snapshot, parts)
    if reason and not force:
        verdict = replace(verdict, reasons=[*verdict.reasons, f"Asked for: {reason}"])
    if force:
        reasons = [f"Forced: {reason.rstrip('.')}.", f"The gate's verdict was {verdict.outcome}. {verdict.reasons[0]}"]
        verdict = replace(verdict, outcome="promoted", reasons=reasons, forced=True)
    return _ship(run, challenger, verdict, snapshot, parts, engines, plain)


def _ship(
    run: OpenRun, challenger: Version, verdict: Verdict, snapshot: Snapshot, parts: Parts, engines: Engines, step: Wrap
) -> RunReport:
    if not verdict.passed:
        return keep_champion(run, challenger, verdict.outcome, verdict.reasons)
    engines.wait_for("Serve")
    return step(roll_out)(run, challenger, verdict, snapshot, parts, engines.addresses)
