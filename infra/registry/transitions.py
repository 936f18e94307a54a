"""Everything that moves an alias. Each move is one compare-and-set, with its line in the audit trail."""

import getpass
import os
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from ..errors import AdloomError, UsageError
from .alerts import close_alerts, raise_alert
from .clock import database_time
from .precedence import is_outranked, outrank_runs
from .records import Event, Rollout, Version
from .registry import Registry, ensure_aliases, now, require_open
from .tables import aliases, audit, versions

LEASE = timedelta(seconds=10)  # a rollout that is not renewed within this ends by itself


def begin_rollout(registry: Registry, version: Version, run_id: int) -> bool:
    """Have replicas load a challenger beside the champion. False if a rollback has outranked the run."""
    values = {"challenger": version.number, "stage": "parity", "share": 0, "approved": False}
    values["lease_until"] = database_time(LEASE)
    with registry.engine.begin() as db:
        require_open(db, run_id)
        # The move comes first because it takes the lock. Nobody sees it unless the transaction commits.
        _move_in(db, version.model, sa.true(), values, "staged", version.number)
        if is_outranked(db, version.model, run_id):
            db.rollback()
            return False
    return True


def outranking_rollback(registry: Registry, model: str, run_id: int) -> Event | None:
    """The model's last rollback, if it came after the run began."""
    with registry.engine.connect() as db:
        if not is_outranked(db, model, run_id):
            return None
    return next(event for event in registry.events(model, None) if event.action == "rolled_back")


def advance_rollout(registry: Registry, model: str, rollout: Rollout) -> bool:
    """False if the rollout has ended in the meantime."""
    share = f"{rollout.share:g}% of requests" if rollout.stage == "canary" else ""
    values = {"stage": rollout.stage, "share": rollout.share}
    return _move(registry, model, _rolling_out(rollout.challenger), values, rollout.stage, rollout.challenger, share)


def renew_lease(registry: Registry, version: Version) -> bool:
    return _move(registry, version.model, _rolling_out(version.number), {"lease_until": database_time(LEASE)})


def approve(registry: Registry, model: str, reason: str = "", who: str | None = None) -> int:
    rollout = registry.aliases_of(model).rollout
    number = rollout and rollout.challenger
    if not number or not _move(
        registry, model, _rolling_out(number), {"approved": True}, "approved", number, reason, who
    ):
        raise UsageError(f'No rollout of "{model}" is in progress, so there is nothing to approve.')
    return number


def withdraw(registry: Registry, version: Version, reason: str) -> None:
    staged = aliases.c.challenger == version.number
    _move(registry, version.model, staged, {"challenger": None}, "withdrawn", version.number, reason)


def promote(registry: Registry, version: Version, *, replaces: int | None, anchors: bool, reason: str) -> bool:
    """False if the rollout has ended, or the champion is no longer the one that the version was judged against."""
    unchanged = aliases.c.champion.is_not_distinct_from(replaces) & _rolling_out(version.number)
    values = {"champion": version.number, "previous": replaces, "challenger": None}
    values |= {"anchor": version.number} if anchors else {}
    return _move(registry, version.model, unchanged, values, "promoted", version.number, reason)


def roll_back(registry: Registry, model: str, to: int | None = None, reason: str = "", who: str | None = None) -> int:
    """End any rollout, return to an earlier champion, and pause scheduled runs. Gives the champion after it.

    During a rollout, the earlier champion is the one that the challenger was about to replace.
    No run that has begun by now can stage a version afterwards.
    """
    current = registry.aliases_of(model)
    events = registry.events(model, None)[::-1]
    promoted = [event.version for event in events if event.action == "promoted"]
    target = to or (current.champion if current.rollout else current.previous)
    if target is None:
        raise UsageError(f'"{model}" has no earlier champion to go back to.')
    if target not in promoted:
        raise UsageError(
            f'Version {target} of "{model}" was never the champion. Use `adloom promote {model} {target}`.'
        )
    registry.version(model, target).require_weights()
    removed = {version.number for version in registry.versions(model) if version.removed}
    values: dict[str, Any] = {"challenger": None, "paused": True}
    if target != current.champion:
        standing = _standing(events)
        earlier = standing[: standing.index(target)] if target in standing else standing[:-1]
        previous = next((number for number in reversed(earlier) if number not in removed), None)
        values |= {"champion": target, "previous": previous, "anchor": target}
    kept = sa.exists().where(versions.c.model == model, versions.c.number == target, ~versions.c.removed)
    unchanged = (aliases.c.champion == current.champion) & kept
    with registry.engine.begin() as db:
        if not _move_in(db, model, unchanged, values, "rolled_back", target, reason, who):
            raise AdloomError(f'The champion of "{model}" changed just now. See `adloom status`, and try again.')
        outrank_runs(db, model)
    message = f"{who or current_user()} went back to version {target}. Scheduled runs are paused. {reason}".strip()
    raise_alert(registry, model, "rollback", message)
    return target


def set_paused(registry: Registry, model: str, paused: bool) -> None:
    _move(registry, model, sa.true(), {"paused": paused}, "paused" if paused else "resumed")
    if not paused:
        close_alerts(registry, model, ["rollback"])


def record_acceptance(registry: Registry, model: str, reason: str) -> None:
    _move(registry, model, sa.true(), {"model": model}, "accepted", None, reason)


def _standing(events: list[Event]) -> list[int | None]:
    """The champions that no rollback has abandoned, oldest first."""
    standing: list[int | None] = []
    for event in events:
        if event.action == "promoted":
            standing = [*(number for number in standing if number != event.version), event.version]
        elif event.action == "rolled_back":
            kept = standing.index(event.version) if event.version in standing else -1
            standing = [*standing[:kept], event.version]
    return standing


def _rolling_out(challenger: int) -> sa.ColumnElement[bool]:
    return (aliases.c.challenger == challenger) & (aliases.c.lease_until > database_time())


def _move(
    registry: Registry,
    model: str,
    provided: sa.ColumnElement[bool],
    values: dict[str, Any],
    action: str | None = None,
    version: int | None = None,
    reason: str = "",
    who: str | None = None,
) -> bool:
    """One move, in a transaction of its own."""
    with registry.engine.begin() as db:
        return _move_in(db, model, provided, values, action, version, reason, who)


def _move_in(
    db: sa.Connection,
    model: str,
    provided: sa.ColumnElement[bool],
    values: dict[str, Any],
    action: str | None = None,
    version: int | None = None,
    reason: str = "",
    who: str | None = None,
) -> bool:
    """Set the model's aliases if `provided` holds. They then stay locked until the transaction ends."""
    ensure_aliases(db, model)
    moved = db.execute(aliases.update().where(aliases.c.model == model, provided).values(values)).rowcount == 1
    if moved and action:
        entry = {"model": model, "action": action, "version": version, "reason": reason}
        db.execute(audit.insert().values(at=now(), who=who or current_user(), **entry))
    return moved


def current_user() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # a container may run under a number that has no name
        return f"user {os.getuid()}"
