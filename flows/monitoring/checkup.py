"""Measures one model, stores the result, and keeps its alerts in step."""

from datetime import UTC, datetime, timedelta
from functools import cache

from ...infra.registry import Registry, Version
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
    monitor, now = project.settings.models[model].monitoring, datetime.now(UTC)
    keep_alert(registry, model, "stale", staleness(project, registry, model))
    if not (champion := registry.champion(model)):
        return Health()
    manifest = cache(lambda number: manifest_of(project.workspace, registry.version(model, number)))
    counts = total(
        own for _, number, own in recent_counts(registry, model, monitor.window) if number == champion.number
    )
    score_drift, drift = drift_of(manifest(champion.number), counts)
    quality = live_quality(registry, model, monitor, lambda number: manifest(number).labels, now)
    health = Health(measured_at=now, version=champion.number, score_drift=score_drift, drift=drift, quality=quality)
    health.store(registry, model)
    keep_alert(registry, model, "drift", _drifted(health, monitor))
    keep_alert(registry, model, "live_quality", _worse(health, champion, monitor))
    traffic = Traffic.of(total(own for *_, own in recent_counts(registry, model, ERROR_SPAN)))
    failing = f"{traffic.errors:,} of the last {traffic.requests:,} requests failed."
    keep_alert(
        registry, model, "errors", failing if traffic.errors > MOST_ERRORS * max(traffic.requests, 100) else None
    )
    return health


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
    if expected and live.auc + live.auc_reach < expected - monitor.max_auc_drop:
        return f"Version {champion.number} has an AUC of {live.auc:.4f} {rows}, and {expected:.4f} on its holdout."
    if abs(live.calibration - 1) - live.calibration_reach > monitor.calibration_tolerance:
        return f"Version {champion.number} predicts {live.calibration:.2f} times the true positives {rows}."
    return None
