"""Where each model stands, from the registry."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from ...infra.formatting import ago
from ...infra.registry import Registry, Run
from ...infra.registry.alerts import open_alerts
from ...serving.monitoring.health import Health
from ..monitoring.alerting import BAD_OUTCOMES, staleness
from ..project.settings import Project
from ..reports import headline

SHOWN_RUNS = 5


def model_status(project: Project, registry: Registry, name: str) -> dict[str, Any]:
    aliases, champion = registry.aliases_of(name), registry.champion(name)
    schedule = project.settings.models[name].schedule
    runs = [_shown(run) for run in registry.runs(name, SHOWN_RUNS)]
    stale = staleness(project, registry, name)
    return {
        "champion": aliases.champion,
        "metrics": champion and champion.metrics,
        "trained_at": champion and champion.created_at,
        "age_seconds": champion and (datetime.now(UTC) - champion.created_at).total_seconds(),
        "previous": aliases.previous,
        "rollout": aliases.rollout and asdict(aliases.rollout),
        "rollback": (rollback := registry.standing_rollback(name)) and asdict(rollback),
        "paused": aliases.paused,
        "next_run": schedule.next_after(datetime.now(UTC)) if schedule and not aliases.paused else None,
        "runs_without_promotion": registry.runs_without_promotion(name),
        "stale": stale is not None,
        "alerts": {a.kind: a.message for a in open_alerts(registry) if a.subject == name and a.kind != "stale"}
        | ({"stale": stale} if stale else {}),
        "health": Health.stored(registry, name).model_dump(),
        "runs": runs,
        "events": [asdict(event) for event in registry.events(name, 20)],
    }


def describe_status(name: str, status: dict[str, Any]) -> str:
    if status["champion"]:
        lines = [
            f"{name}: version {status['champion']}, trained {ago(status['trained_at'])} ({headline(status['metrics'])})"
        ]
    else:
        lines = [f"{name}: no champion yet. Ship one with `adloom run {name}`."]
    if rollout := status["rollout"]:
        share = f" at {rollout['share']:g}%" if rollout["share"] else ""
        lines.append(f"  Rolling out version {rollout['challenger']}: {rollout['stage']}{share}.")
    for live in status["health"]["quality"]:
        if live["version"] == status["champion"] and live["auc"] is not None:
            lines.append(
                f"  Live AUC {live['auc']:.4f} and calibration {live['calibration']:.2f}, on {live['rows']:,} rows."
            )
    standing = {kind: text for kind, text in status["alerts"].items() if kind not in (*BAD_OUTCOMES, "rollback")}
    lines += [f"  {kind.replace('_', ' ').upper()}: {text}" for kind, text in standing.items()]
    if status["paused"]:
        lines.append(f"  Scheduled runs are paused. Restart them with `adloom resume {name}`.")
    if status["next_run"]:
        lines.append(f"  Next scheduled run, if `adloom up` is running: {status['next_run']:%Y-%m-%d %H:%M %Z}.")
    if last := status["rollback"]:
        lines.append(f"  Rolled back {ago(last['at'])} by {last['who']}. {last['reason']}".rstrip())
    for run in status["runs"]:
        version = f"version {run['version']} " if run["version"] else ""
        lines.append(f"  run {run['id']}, {ago(run['started_at'])}: {version}{run['outcome'].replace('_', ' ')}")
        lines += [f"      {reason}" for reason in run["reasons"][:1]]
    return "\n".join(lines)


def _shown(run: Run) -> dict[str, Any]:
    shown = {name: value for name, value in vars(run).items() if name not in ("checks", "verdict", "steps")}
    return shown | {"outcome": run.outcome or "running"}
