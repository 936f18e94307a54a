"""Spares a run whose outcome is known already, because neither the data nor the settings have changed."""

from ...infra.registry import Run, RunReport, Version
from .record import RunRecord
from .roll_out import keep_champion
from .spec import ModelSpec


def look_for_changes(model: ModelSpec, record: RunRecord, fingerprint: str) -> RunReport | None:
    """Give the run's outcome, if nothing has changed that could change it."""
    champion = model.registry.champion(model.name)
    if champion and champion.fingerprint == fingerprint:
        reason = f"Version {champion.number}, the champion, came from this very data and these settings."
        return RunReport(model.name, champion.number, "unchanged", [reason], champion.metrics)

    held_back = _held_back_version(model, fingerprint, champion)
    if not held_back:
        return None
    version, earlier_run = held_back
    verdict = earlier_run.verdict
    assert verdict
    model.registry.record_checks(record.id, earlier_run.checks or [])
    model.registry.record_verdict(record.id, verdict)
    reasons = [*verdict.reasons, f"Nothing has changed since run {earlier_run.id}, so nothing was trained."]
    return keep_champion(model, version, verdict.outcome, reasons)


def _held_back_version(model: ModelSpec, fingerprint: str, champion: Version | None) -> tuple[Version, Run] | None:
    """Find the version that this data and these settings gave, if the gate has kept this champion over it."""
    for version in reversed(model.registry.versions(model.name)):
        if version.fingerprint != fingerprint or version.removed:
            continue
        run = model.registry.run(version.run_id)
        if not (verdict := run.verdict):
            continue
        has_same_champion = verdict.champion == (champion and champion.number)
        has_same_gate = verdict.settings == model.settings.gate.digest()
        # Without a measured AUC the champion could not be scored, and that may since have been mended.
        was_held_back = verdict.auc and verdict.outcome != "promoted"
        return (version, run) if has_same_champion and has_same_gate and was_held_back else None
    return None
