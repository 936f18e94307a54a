"""Measures one model, stores the result, and keeps its alerts in step."""

from datetime import UTC, datetime, timedelta
from functools import cache

from ...infra.errors import AdloomError, Unreachable
from ...infra.registry import Registry, Version
from ...infra.registry.locks import UP
from ...infra.registry.traffic import recent_counts, total
from ...serving.monitoring.counts import Traffic
from ...serving.monitoring.health import Health
from ...serving.settings import MonitorSettings
from ...trainers.manifest import manifest_of
from ..project.settings import Project
from .alerting import keep_alert, staleness
from .drift import drift_of
from .quality import live_quality

MOST_ERRORS, ERROR_SPAN = 0.01, timedelta(minutes=5)


def check_up(project: Project, registry: Registry, model: str) -> Health:
    keep_alert(registry, model, "stale", staleness(project, registry, model))
    if not (champion := registry.champion(model)):
        return Health()
    keep_alert(registry, model, "not_served", _not_served(registry, champion))
    keep_alert(registry, model, "errors", _failing(registry, model))
    try:
        health, obstacle = _measure(project, registry, champion), None
    except Unreachable:
        raise
    except AdloomError as error:
        health, obstacle = Health(), f"Drift and live quality are not being measured. {error}"
    health.store(registry, model)
    keep_alert(registry, model, "unmeasured", obstacle)
    return health


def _measure(project: Project, registry: Registry, champion: Version) -> Health:
    model, now = champion.model, datetime.now(UTC)
    monitor = project.settings.models[model].monitoring
    manifest = cache(lambda number: manifest_of(project.workspace, registry.version(model, number)))
    counts = total(
        own for _, number, own in recent_counts(registry, model, monitor.window) if number == champion.number
    )
    score_drift, drift = drift_of(manifest(champion.number), counts)
    quality = live_quality(registry, model, monitor, lambda number: manifest(number).labels, now)
    health = Health(measured_at=now, version=champion.number, score_drift=score_drift, drift=drift, quality=quality)
    keep_alert(registry, model, "drift", _drifted(health, monitor))
    keep_alert(registry, model, "live_quality", _worse(health, champion, monitor))
    return health


def _not_served(registry: Registry, champion: Version) -> str | None:
    """A replica that cannot load the champion answers from an earlier one, which no caller would notice."""
    for state in registry.replicas_of(UP, champion.model):
        if failure := state.failures.get(champion.number):
            instead = f"version {state.champion}" if state.champion else "nothing"
            return f"Version {champion.number}, the champion, does not load, and {instead} serves. {failure}"
    return None


def _failing(registry: Registry, model: str) -> str | None:
    traffic = Traffic.of(total(own for *_, own in recent_counts(registry, model, ERROR_SPAN)))
    if traffic.errors > MOST_ERRORS * max(traffic.requests, 100):
        return f"{traffic.errors:,} of the last {traffic.requests:,} requests failed."
    return None


def _drifted(health: Health, monitor: MonitorSettings) -> str | None:
    indices = [("its scores", health.score_drift or 0)]
    indices += [(f'"{field.name}"', field.index) for field in health.drift if field.name not in monitor.ignore]
    moved = [f"{name} ({index:.2f})" for name, index in indices if index > monitor.max_drift][:5]
    return f"Live requests differ from version {health.version}'s holdout in {', '.join(moved)}." if moved else None


def _worse(health: Health, champion: Version, monitor: MonitorSettings) -> str | None:
    live = next((quality for quality in health.quality if quality.version == champion.number), None)
    if not live or live.auc is None or live.calibration is None:
        return None
    expected, rows = champion.auc, f"on {live.rows:,} live rows"
    if expected and live.auc + live.auc_half_width < expected - monitor.max_auc_drop:
        return f"Version {champion.number} has an AUC of {live.auc:.4f} {rows}, and {expected:.4f} on its holdout."
    if abs(live.calibration - 1) - live.calibration_half_width > monitor.calibration_tolerance:
        return f"Version {champion.number} predicts {live.calibration:.2f} times the true positives {rows}."
    return None
