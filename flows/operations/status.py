"""`adloom status`: where each model stands. It reads only the registry, so that it is quick."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from ...infra.formatting import ago
from ...infra.registry import Registry, Run
from ...infra.registry.alerts import open_alerts
from ...serving.monitoring.freshness import describe_age, freshness_of
from ...serving.monitoring.health import Health
from ..monitoring.alerting import BAD_OUTCOMES
from ..monitoring.staleness import staleness
from ..project.plan import model_plan_of
from ..project.settings import Project
from ..reports import headline

SHOWN_RUNS = 5
SHOWN_EVENTS = 20
_SHOWN_ELSEWHERE = (*BAD_OUTCOMES, "rollback")  # the lines on runs and rollbacks already tell of these alerts

Status = dict[str, Any]  # what `--json` prints for one model


def model_status(project: Project, registry: Registry, name: str) -> Status:
    aliases = registry.aliases_of(name)
    champion = registry.champion(name)
    rollback = registry.standing_rollback(name)
    plan = model_plan_of(project, name)
    freshness = freshness_of(registry, champion, plan) if champion else None

    alerts = {alert.kind: alert.message for alert in open_alerts(registry) if alert.subject == name}
    # Only `adloom up` keeps the stored alert current, so this one is judged afresh.
    alerts.pop("stale", None)
    if why_stale := staleness(project, registry, name):
        alerts["stale"] = why_stale

    return {
        "champion": aliases.champion,
        "metrics": champion.metrics if champion else None,
        "trained_at": champion.created_at if champion else None,
        "newest_row": freshness.newest_row if freshness else None,
        "age_seconds": freshness.age.total_seconds() if freshness else None,
        "max_age_seconds": freshness.limit.total_seconds() if freshness and freshness.limit else None,
        "previous": aliases.previous,
        "rollout": asdict(aliases.rollout) if aliases.rollout else None,
        "rollback": asdict(rollback) if rollback else None,
        "paused": aliases.paused,
        "next_run": None if aliases.paused else plan.next_run,
        "runs_without_promotion": registry.runs_without_promotion(name),
        "stale": "stale" in alerts,
        "alerts": alerts,
        "health": Health.stored(registry, name).model_dump(),
        "runs": [_run_summary(run) for run in registry.runs(name, SHOWN_RUNS)],
        "events": [asdict(event) for event in registry.events(name, SHOWN_EVENTS)],
    }


def describe_status(name: str, status: Status) -> str:
    """Put a model's status into words."""
    if status["champion"]:
        age = f"trained {ago(status['trained_at'])}"
        if status["newest_row"]:
            age = f"newest row {describe_age(timedelta(seconds=status['age_seconds']))} old, {age}"
        heading = f"{name}: version {status['champion']}, {age} ({headline(status['metrics'])})"
    else:
        heading = f"{name}: no champion yet. Ship one with `adloom run {name}`."
    return "\n  ".join([heading, *_state_lines(name, status), *_run_lines(status["runs"])])


def _state_lines(name: str, status: Status) -> Iterator[str]:
    if rollout := status["rollout"]:
        share = f" at {rollout['share']:g}%" if rollout["share"] else ""
        yield f"Rolling out version {rollout['challenger']}: {rollout['stage']}{share}."
    for live in status["health"]["quality"]:
        if live["version"] == status["champion"] and live["auc"] is not None:
            yield f"Live AUC {live['auc']:.4f} and calibration {live['calibration']:.2f}, on {live['rows']:,} rows."
    for kind, message in status["alerts"].items():
        if kind not in _SHOWN_ELSEWHERE:
            yield f"{kind.replace('_', ' ').upper()}: {message}"
    if status["paused"]:
        yield f"Scheduled runs are paused. Restart them with `adloom resume {name}`."
    if status["next_run"]:
        yield f"Next scheduled run, if `adloom up` is running: {status['next_run']:%Y-%m-%d %H:%M %Z}."
    if rollback := status["rollback"]:
        yield f"Rolled back {ago(rollback['at'])} by {rollback['who']}. {rollback['reason']}".rstrip()


def _run_lines(runs: list[dict[str, Any]]) -> Iterator[str]:
    for run in runs:
        version = f"version {run['version']} " if run["version"] else ""
        yield f"run {run['id']}, {ago(run['started_at'])}: {version}{run['outcome'].replace('_', ' ')}"
        if run["reasons"]:
            yield f"    {run['reasons'][0]}"


def _run_summary(run: Run) -> dict[str, Any]:
    summary = {name: value for name, value in vars(run).items() if name not in ("checks", "verdict", "steps")}
    return summary | {"outcome": run.outcome or "running"}
