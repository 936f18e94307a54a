"""Runs, versions, views and replicas. What moves an alias is in `transitions`."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from ..errors import UsageError
from ..workspace import Workspace
from .database import connect
from .records import Aliases, Event, MaterializedView, Metrics, Rollout, Run, RunReport, Version
from .tables import aliases, audit, baselines, identity, replicas, runs, versions, views

INTERRUPTED = "The run was interrupted."
SILENCE = timedelta(seconds=10)  # after which a replica counts as gone


class Registry:
    def __init__(self, workspace: Workspace) -> None:
        self.engine = connect(workspace)

    def start_run(self, model: str) -> int:
        """Call with the model's lock held: any run that is still open has then lost its process."""
        with self.engine.begin() as db:
            dead = runs.update().where(runs.c.model == model, runs.c.outcome.is_(None))
            db.execute(dead.values(outcome="failed", ended_at=now(), reasons=[INTERRUPTED]))
            db.execute(aliases.update().where(aliases.c.model == model).values(challenger=None))
            new = runs.insert().values(model=model, started_at=now(), reasons=[])
            return db.execute(new.returning(runs.c.id)).scalar_one()

    def update_run(self, run_id: int, **columns: Any) -> None:
        with self.engine.begin() as db:
            db.execute(runs.update().where(runs.c.id == run_id).values(columns))

    def end_run(self, run_id: int, report: RunReport) -> None:
        self.update_run(run_id, ended_at=now(), outcome=report.outcome, version=report.version, reasons=report.reasons)

    def run(self, run_id: int) -> Run:
        if not (found := self._read(runs.select().where(runs.c.id == run_id))):
            raise UsageError(f"There is no run {run_id}. `adloom status` lists the recent ones.")
        return Run(*found[0])

    def runs(self, model: str, limit: int) -> list[Run]:
        """Newest first."""
        query = runs.select().where(runs.c.model == model).order_by(runs.c.id.desc()).limit(limit)
        return [Run(*row) for row in self._read(query)]

    def runs_without_promotion(self, model: str) -> int:
        """How many runs in a row, up to now, set out to ship a model and did not."""
        own = runs.c.model == model
        shipped = sa.select(sa.func.coalesce(sa.func.max(runs.c.id), 0)).where(
            own, runs.c.outcome.in_(["promoted", "unchanged"])
        )
        since = sa.select(sa.func.count()).where(
            own, runs.c.id > shipped.scalar_subquery(), runs.c.outcome != "trained"
        )
        return self._read(since)[0][0]

    def add_version(self, model: str, bundle: str, fingerprint: str, metrics: Metrics, run_id: int) -> Version:
        """Call only once the bundle is fully stored."""
        with self.engine.begin() as db:
            last = db.scalar(sa.select(sa.func.max(versions.c.number)).where(versions.c.model == model))
            version = Version(model, (last or 0) + 1, bundle, fingerprint, metrics, now(), run_id)
            db.execute(versions.insert().values(vars(version)))
            db.execute(runs.update().where(runs.c.id == run_id).values(version=version.number))
            ensure_aliases(db, model)
        return version

    def version(self, model: str, which: int | str | None = None) -> Version:
        """A version by number, the "latest", or by default the champion."""
        query = versions.select().where(versions.c.model == model).order_by(versions.c.number.desc())
        newest = self._read(query.limit(1))
        if not newest:
            raise UsageError(f'Model "{model}" has no version yet. Train one with `adloom run {model}`.')
        if which == "latest":
            return Version(*newest[0])
        number = self.aliases_of(model).champion if which is None else which
        if number is None:
            raise UsageError(
                f'Model "{model}" has no champion yet. Add `--version latest` to use version '
                f"{newest[0].number}, or ship one with `adloom run {model}`."
            )
        if not str(number).isdecimal() or not 1 <= int(number) <= newest[0].number:
            raise UsageError(f'Model "{model}" has no version "{number}". Its latest is {newest[0].number}.')
        return Version(*self._read(query.where(versions.c.number == int(number)))[0])

    def champion(self, model: str) -> Version | None:
        number = self.aliases_of(model).champion
        return None if number is None else self.version(model, number)

    def versions(self, model: str) -> list[Version]:
        query = versions.select().where(versions.c.model == model).order_by(versions.c.number)
        return [Version(*row) for row in self._read(query)]

    def aliases(self) -> dict[str, Aliases]:
        """By model. A rollout whose lease has lapsed is over."""
        return {
            row.model: Aliases(
                row.champion,
                row.previous,
                row.anchor,
                Rollout(row.challenger, row.stage, row.share, bool(row.approved))
                if row.challenger and row.lease_until > now()
                else None,
                bool(row.paused),
            )
            for row in self._read(aliases.select())
        }

    def aliases_of(self, model: str) -> Aliases:
        return self.aliases().get(model, Aliases())

    def events(self, model: str, limit: int | None) -> list[Event]:
        """Newest first."""
        query = audit.select().where(audit.c.model == model).order_by(audit.c.id.desc()).limit(limit)
        return [Event(*row) for row in self._read(query)]

    def baseline(self, subject: str) -> dict[str, Any] | None:
        return next((row.content for row in self._read(baselines.select().where(baselines.c.subject == subject))), None)

    def set_baseline(self, subject: str, content: dict[str, Any]) -> None:
        with self.engine.begin() as db:
            db.execute(baselines.delete().where(baselines.c.subject == subject))
            db.execute(baselines.insert().values(subject=subject, content=content))

    def record_views(self, materialized: Sequence[MaterializedView]) -> None:
        with self.engine.begin() as db:
            db.execute(views.delete())
            for view in materialized:
                db.execute(views.insert().values(vars(view)))

    def views(self) -> dict[str, MaterializedView]:
        return {row.name: MaterializedView(*row) for row in self._read(views.select())}

    def record_replica(self, replica: str, deployment: str, models: dict[str, Any]) -> None:
        with self.engine.begin() as db:
            db.execute(replicas.delete().where((replicas.c.id == replica) | (replicas.c.seen_at < now() - SILENCE)))
            db.execute(replicas.insert().values(id=replica, deployment=deployment, seen_at=now(), models=models))

    def replicas(self, deployment: str) -> list[dict[str, Any]]:
        """What each living replica of a deployment last reported, by model."""
        living = (replicas.c.deployment == deployment) & (replicas.c.seen_at >= now() - SILENCE)
        return [row.models for row in self._read(replicas.select().where(living))]

    @cached_property
    def identity(self) -> str:
        return self._read(identity.select())[0].id

    def _read(self, query: sa.Select[Any]) -> list[sa.Row[Any]]:
        with self.engine.connect() as db:
            return list(db.execute(query))


def ensure_aliases(db: sa.Connection, model: str) -> None:
    if not db.execute(aliases.select().where(aliases.c.model == model)).first():
        db.execute(aliases.insert().values(model=model))


def now() -> datetime:
    return datetime.now(UTC)
