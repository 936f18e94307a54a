"""Measures one model, stores the result, and keeps its alerts in step."""

from datetime import UTC, datetime, timedelta
from functools import cache

from ...infra.errors import AdloomError, Unreachable
from ...infra.registry import Registry, Version
from ...infra.registry.locks import UP
from ...infra.registry.traffic import recent_total
from ...serving.monitoring.counts import Traffic
from ...serving.monitoring.health import Health
from ...serving.settings import MonitorSettings
from ...trainers.manifest import Manifest, manifest_of
from ..project.settings import Project
from .alerting import keep_alert
from .drift import drift_of
from .quality import live_quality
from .staleness import staleness

MAX_ERROR_SHARE = 0.01
ERROR_SPAN = timedelta(minutes=5)
FEWEST_REQUESTS = 100  # errors count against at least this many, so that a single one raises no alert
LISTED_DRIFTS = 5


def check_up(project: Project, registry: Registry, model: str) -> Health:
    """Measure a model's drift and live quality, and open or close each of its lasting alerts."""
    keep_alert(registry, model, "stale", staleness(project, registry, model))
    champion = registry.champion(model)
    if champion is None:
        return Health()
    keep_alert(registry, model, "not_served", _not_served_message(registry, champion))
    keep_alert(registry, model, "errors", _errors_message(registry, model))

    monitor = project.settings.models[model].monitoring
    obstacle = None
    try:
        health = _measure(project, registry, champion, monitor)
    except Unreachable:
        raise
    except AdloomError as error:
        health = Health()
        obstacle = f"Drift and live quality are not being measured. {error}"
    else:
        keep_alert(registry, model, "drift", _drift_message(health, monitor))
        keep_alert(registry, model, "live_quality", _quality_message(health, champion, monitor))
    health.store(registry, model)
    keep_alert(registry, model, "unmeasured", obstacle)
    return health


def _measure(project: Project, registry: Registry, champion: Version, monitor: MonitorSettings) -> Health:
    model = champion.model
    now = datetime.now(UTC)

    @cache
    def manifest(number: int) -> Manifest:
        return manifest_of(project.workspace, registry.version(model, number))

    counts = recent_total(registry, model, monitor.window, version=champion.number)
    score_drift, drift = drift_of(manifest(champion.number), counts)
    quality = live_quality(registry, model, monitor, labels_of=lambda number: manifest(number).labels, now=now)
    return Health(measured_at=now, version=champion.number, score_drift=score_drift, drift=drift, quality=quality)


# Each of these returns its alert's message, or None if all is well.


def _not_served_message(registry: Registry, champion: Version) -> str | None:
    # A replica that cannot load the champion answers from an earlier one, which no caller would notice.
    for replica in registry.replicas_of(UP, champion.model):
        if failure := replica.failures.get(champion.number):
            instead = f"version {replica.champion}" if replica.champion else "nothing"
            return f"Version {champion.number}, the champion, does not load, and {instead} serves. {failure}"
    return None


def _errors_message(registry: Registry, model: str) -> str | None:
    traffic = Traffic.of(recent_total(registry, model, ERROR_SPAN))
    if traffic.errors > MAX_ERROR_SHARE * max(traffic.requests, FEWEST_REQUESTS):
        return f"{traffic.errors:,} of the last {traffic.requests:,} requests failed."
    return None


def _drift_message(health: Health, monitor: MonitorSettings) -> str | None:
    indices = [("its scores", health.score_drift or 0)]
    indices += [(f'"{field.name}"', field.index) for field in health.drift if field.name not in monitor.ignore]
    moved = [f"{name} ({index:.2f})" for name, index in indices if index > monitor.max_drift]
    if not moved:
        return None
    return f"Live requests differ from version {health.version}'s holdout in {', '.join(moved[:LISTED_DRIFTS])}."


def _quality_message(health: Health, champion: Version, monitor: MonitorSettings) -> str | None:
    live = health.quality_of(champion.number)
    if not live or live.auc is None or live.calibration is None:
        return None
    # A limit counts as passed only if the whole interval is beyond it.
    rows = f"on {live.rows:,} live rows"
    if champion.auc and live.auc + live.auc_half_width < champion.auc - monitor.max_auc_drop:
        return f"Version {champion.number} has an AUC of {live.auc:.4f} {rows}, and {champion.auc:.4f} on its holdout."
    if abs(live.calibration - 1) - live.calibration_half_width > monitor.calibration_tolerance:
        return f"Version {champion.number} predicts {live.calibration:.2f} times the true positives {rows}."
    return None
