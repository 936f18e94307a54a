"""Everything that moves an alias. Each move is one compare-and-set, with its line in the audit trail."""

import getpass
import os
from dataclasses import dataclass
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
_ALWAYS = sa.true()


@dataclass(frozen=True)
class _AuditEntry:
    action: str
    version: int | None = None
    reason: str = ""
    who: str | None = None  # by default, the user who runs this process


def begin_rollout(registry: Registry, version: Version, run_id: int) -> bool:
    """Have replicas load a challenger beside the champion. Return False if a rollback has outranked the run."""
    values = {
        "challenger": version.number,
        "stage": "parity",
        "share": 0,
        "approved": False,
        "lease_until": database_time(LEASE),
    }
    with registry.engine.begin() as db:
        require_open(db, run_id)
        # The move comes first because it takes the lock. Nobody sees it unless the transaction commits.
        _move_in(db, version.model, values, entry=_AuditEntry("staged", version.number))
        if is_outranked(db, version.model, run_id):
            db.rollback()
            return False
    return True


def outranking_rollback(registry: Registry, model: str, run_id: int) -> Event | None:
    """Return the model's last rollback, if it came after the run began."""
    with registry.engine.connect() as db:
        if not is_outranked(db, model, run_id):
            return None
    return next(event for event in registry.events(model, limit=None) if event.action == "rolled_back")


def advance_rollout(registry: Registry, model: str, rollout: Rollout) -> bool:
    """Enter a rollout's next stage. Return False if the rollout has ended in the meantime."""
    reason = f"{rollout.share:g}% of requests" if rollout.stage == "canary" else ""
    entry = _AuditEntry(rollout.stage, rollout.challenger, reason)
    values = {"stage": rollout.stage, "share": rollout.share}
    return _move(registry, model, values, provided=_is_rolling_out(rollout.challenger), entry=entry)


def renew_lease(registry: Registry, version: Version) -> bool:
    """Keep a rollout alive. Return False if it has ended, since a lapsed lease is never renewed."""
    values = {"lease_until": database_time(LEASE)}
    return _move(registry, version.model, values, provided=_is_rolling_out(version.number))


def approve(registry: Registry, model: str, reason: str = "", who: str | None = None) -> int:
    """Approve the rollout in progress, and return its challenger's number."""
    if rollout := registry.aliases_of(model).rollout:
        entry = _AuditEntry("approved", rollout.challenger, reason, who)
        if _move(registry, model, {"approved": True}, provided=_is_rolling_out(rollout.challenger), entry=entry):
            return rollout.challenger
    raise UsageError(f'No rollout of "{model}" is in progress, so there is nothing to approve.')


def withdraw(registry: Registry, version: Version, reason: str) -> None:
    """End a version's rollout, and leave the champion as it is."""
    is_staged = aliases.c.challenger == version.number
    entry = _AuditEntry("withdrawn", version.number, reason)
    _move(registry, version.model, {"challenger": None}, provided=is_staged, entry=entry)


def promote(registry: Registry, version: Version, *, replaces: int | None, anchors: bool, reason: str) -> bool:
    """Make a challenger the champion. With `anchors`, later challengers are held to it too.

    Return False if its rollout has ended, or if the champion is no longer the one that it was judged against.
    """
    unchanged = aliases.c.champion.is_not_distinct_from(replaces) & _is_rolling_out(version.number)
    values = {"champion": version.number, "previous": replaces, "challenger": None}
    if anchors:
        values["anchor"] = version.number
    entry = _AuditEntry("promoted", version.number, reason)
    return _move(registry, version.model, values, provided=unchanged, entry=entry)


def roll_back(registry: Registry, model: str, to: int | None = None, reason: str = "", who: str | None = None) -> int:
    """End any rollout, go back to an earlier champion, pause scheduled runs, and return that champion's number.

    During a rollout, the earlier champion is the one that the challenger was about to replace.
    No run that has begun by now can stage a version afterwards.
    """
    current = registry.aliases_of(model)
    history = registry.events(model, limit=None)[::-1]
    target = to or (current.champion if current.rollout else current.previous)
    if target is None:
        raise UsageError(f'"{model}" has no earlier champion to go back to.')
    if not any(event.action == "promoted" and event.version == target for event in history):
        raise UsageError(
            f'Version {target} of "{model}" was never the champion. Use `adloom promote {model} {target}`.'
        )
    registry.version(model, target).require_weights()

    values: dict[str, Any] = {"challenger": None, "paused": True}
    if target != current.champion:
        removed = {version.number for version in registry.versions(model) if version.removed}
        earlier = _champions_before(target, _standing_champions(history))
        previous = next((number for number in reversed(earlier) if number not in removed), None)
        values |= {"champion": target, "previous": previous, "anchor": target}

    has_weights = sa.exists().where(versions.c.model == model, versions.c.number == target, ~versions.c.removed)
    unchanged = (aliases.c.champion == current.champion) & has_weights
    with registry.engine.begin() as db:
        if not _move_in(db, model, values, provided=unchanged, entry=_AuditEntry("rolled_back", target, reason, who)):
            raise AdloomError(f'The champion of "{model}" changed just now. See `adloom status`, and try again.')
        outrank_runs(db, model)
    message = f"{who or current_user()} went back to version {target}. Scheduled runs are paused. {reason}"
    raise_alert(registry, model, "rollback", message.strip())
    return target


def set_paused(registry: Registry, model: str, paused: bool) -> None:
    """Pause or resume a model's scheduled runs."""
    _move(registry, model, {"paused": paused}, entry=_AuditEntry("paused" if paused else "resumed"))
    if not paused:
        close_alerts(registry, model, ["rollback"])


def record_acceptance(registry: Registry, model: str, reason: str) -> None:
    """Write to the audit trail that someone has accepted a model's refused data. No alias changes."""
    _move(registry, model, {"model": model}, entry=_AuditEntry("accepted", reason=reason))


def current_user() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # a container may run under a number that has no name
        return f"user {os.getuid()}"


def _standing_champions(history: list[Event]) -> list[int | None]:
    """Replay the audit trail, and return the champions that no rollback has abandoned, oldest first."""
    standing: list[int | None] = []
    for event in history:
        if event.action == "promoted":
            others = [number for number in standing if number != event.version]
            standing = [*others, event.version]
        elif event.action == "rolled_back":
            standing = [*_champions_before(event.version, standing), event.version]
    return standing


def _champions_before(target: int | None, standing: list[int | None]) -> list[int | None]:
    """Return the champions that a rollback to `target` leaves behind it.

    A target that had been abandoned takes the place of the present champion.
    """
    if target in standing:
        return standing[: standing.index(target)]
    return standing[:-1]


def _is_rolling_out(challenger: int) -> sa.ColumnElement[bool]:
    return (aliases.c.challenger == challenger) & (aliases.c.lease_until > database_time())


def _move(
    registry: Registry,
    model: str,
    values: dict[str, Any],
    *,
    provided: sa.ColumnElement[bool] = _ALWAYS,
    entry: _AuditEntry | None = None,
) -> bool:
    """Make one move, in a transaction of its own."""
    with registry.engine.begin() as db:
        return _move_in(db, model, values, provided=provided, entry=entry)


def _move_in(
    db: sa.Connection,
    model: str,
    values: dict[str, Any],
    *,
    provided: sa.ColumnElement[bool] = _ALWAYS,
    entry: _AuditEntry | None = None,
) -> bool:
    """Set the model's aliases if `provided` holds. They then stay locked until the transaction ends."""
    ensure_aliases(db, model)
    moved = db.execute(aliases.update().where(aliases.c.model == model, provided).values(values)).rowcount == 1
    if moved and entry:
        who = entry.who or current_user()
        db.execute(
            audit.insert().values(
                at=now(), who=who, model=model, action=entry.action, version=entry.version, reason=entry.reason
            )
        )
    return moved
