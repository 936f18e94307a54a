"""Where each model stands, from the registry."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from ...infra.registry import Registry, Run
from ...infra.registry.registry import INTERRUPTED
from ..project.settings import Project
from ..reports import ago, headline
from ..steps.run import run_lock

SHOWN_RUNS = 5
STALE_AFTER_RUNS = 3  # in a row that shipped nothing


def model_status(project: Project, registry: Registry, name: str) -> dict[str, Any]:
    aliases, champion = registry.aliases_of(name), registry.champion(name)
    schedule = project.settings.models[name].schedule
    running = project.workspace.is_locked(run_lock(name))
    runs = [_shown(run, running) for run in registry.runs(name, SHOWN_RUNS)]
    fruitless = registry.runs_without_promotion(name)
    return {
        "champion": aliases.champion,
        "metrics": champion and champion.metrics,
        "trained_at": champion and champion.created_at,
        "age_seconds": champion and (datetime.now(UTC) - champion.created_at).total_seconds(),
        "previous": aliases.previous,
        "rollout": aliases.rollout and asdict(aliases.rollout),
        "paused": aliases.paused,
        "next_run": schedule.next_after(datetime.now(UTC)) if schedule and not aliases.paused else None,
        "runs_without_promotion": fruitless,
        "stale": fruitless >= STALE_AFTER_RUNS,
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
    if status["stale"]:
        lines.append(f"  STALE: the last {status['runs_without_promotion']} runs shipped nothing.")
    if status["paused"]:
        lines.append(f"  Scheduled runs are paused. Restart them with `adloom resume {name}`.")
    if status["next_run"]:
        lines.append(f"  Next scheduled run, if `adloom up` is running: {status['next_run']:%Y-%m-%d %H:%M %Z}.")
    moves = (event for event in status["events"] if event["action"] in ("promoted", "rolled_back"))
    if (last := next(moves, None)) and last["action"] == "rolled_back":
        lines.append(f"  Rolled back {ago(last['at'])} by {last['who']}. {last['reason']}".rstrip())
    for run in status["runs"]:
        version = f"version {run['version']} " if run["version"] else ""
        lines.append(f"  run {run['id']}, {ago(run['started_at'])}: {version}{run['outcome'].replace('_', ' ')}")
        lines += [f"      {reason}" for reason in run["reasons"][:1]]
    return "\n".join(lines)


def _shown(run: Run, running: bool) -> dict[str, Any]:
    shown = {name: value for name, value in vars(run).items() if name not in ("checks", "verdict")}
    if run.outcome is None:
        shown |= {"outcome": "running"} if running else {"outcome": "failed", "reasons": [INTERRUPTED]}
    return shown
