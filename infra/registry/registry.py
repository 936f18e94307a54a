"""Runs, versions, views and replicas. What moves an alias is in `transitions`."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from ..errors import AdloomError, UsageError
from ..workspace import Workspace
from .clock import database_time
from .database import connect
from .locks import Locks, run_lock
from .precedence import outrank_runs, rolled_back_since_asked
from .records import Aliases, Event, MaterializedView, Metrics, Rollout, Run, RunReport, Version
from .run_details import CheckRecord, StepRecord, VerdictRecord
from .tables import aliases, audit, identity, notes, replicas, runs, versions, views

INTERRUPTED = "The run was interrupted."
SILENCE = timedelta(seconds=10)  # after which a replica counts as gone


class Registry:
    def __init__(self, workspace: Workspace) -> None:
        self.engine = connect(workspace)
        self.locks = Locks(workspace, self.engine)

    def start_run(self, model: str, is_experiment: bool = False) -> int:
        """Call with the model's lock held: any run of its kind that is still open has then lost its process."""
        with self.engine.begin() as db:
            dead = runs.update().filter_by(model=model, outcome=None, is_experiment=is_experiment)
            db.execute(dead.values(outcome="failed", ended_at=now(), reasons=[INTERRUPTED]))
            if not is_experiment:
                db.execute(aliases.update().where(aliases.c.model == model).values(challenger=None))
            new = runs.insert().values(model=model, started_at=now(), reasons=[], is_experiment=is_experiment)
            run_id = db.execute(new.returning(runs.c.id)).scalar_one()
            if not is_experiment and rolled_back_since_asked(db, model):
                outrank_runs(db, model)
        return run_id

    def update_run(self, run_id: int, **columns: Any) -> None:
        self.write(runs.update().where(runs.c.id == run_id).values(columns))

    def record_checks(self, run_id: int, checks: Sequence[CheckRecord]) -> None:
        self.update_run(run_id, checks=list(checks))

    def record_verdict(self, run_id: int, verdict: VerdictRecord) -> None:
        self.update_run(run_id, verdict=verdict)

    def record_steps(self, run_id: int, steps: Sequence[StepRecord]) -> None:
        self.update_run(run_id, steps=list(steps))

    def end_run(self, run_id: int, report: RunReport) -> None:
        self.update_run(run_id, ended_at=now(), outcome=report.outcome, version=report.version, reasons=report.reasons)

    def run(self, run_id: int) -> Run:
        if not (found := self.read(runs.select().where(runs.c.id == run_id))):
            raise UsageError(f"There is no run {run_id}. `adloom status` lists the recent ones.")
        return self._as_it_stands(Run(*found[0]))

    def runs(self, model: str, limit: int) -> list[Run]:
        """Newest first."""
        query = runs.select().where(runs.c.model == model).order_by(runs.c.id.desc()).limit(limit)
        return [self._as_it_stands(Run(*row)) for row in self.read(query)]

    def last_attempt(self, model: str) -> Run | None:
        """The newest run that set out to ship a version."""
        query = runs.select().filter_by(model=model, is_experiment=False)
        return next((Run(*row) for row in self.read(query.order_by(runs.c.id.desc()).limit(1))), None)

    def _as_it_stands(self, run: Run) -> Run:
        """An open run whose lock is free has lost its process, unless it has ended since it was read."""
        if run.outcome or self.locks.is_held(run_lock(run.model, run.is_experiment)):
            return run
        run = Run(*self.read(runs.select().where(runs.c.id == run.id))[0])
        return run if run.outcome else replace(run, outcome="failed", reasons=[INTERRUPTED])

    def runs_without_promotion(self, model: str) -> int:
        """How many runs in a row, up to now, set out to ship a model and did not."""
        own = (runs.c.model == model) & ~runs.c.is_experiment
        shipped = sa.select(sa.func.coalesce(sa.func.max(runs.c.id), 0)).where(
            own, runs.c.outcome.in_(["promoted", "unchanged"])
        )
        since = sa.select(sa.func.count()).where(
            own, runs.c.id > shipped.scalar_subquery(), runs.c.outcome.is_not(None)
        )
        return self.read(since)[0][0]

    def add_version(self, model: str, bundle: str, fingerprint: str, metrics: Metrics, run_id: int) -> Version:
        """Call only once the bundle is fully stored."""
        # An experiment and a run may each be about to take the next number.
        with self.locks.hold(f"version-{model}"), self.engine.begin() as db:
            require_open(db, run_id)
            last = db.scalar(sa.select(sa.func.max(versions.c.number)).where(versions.c.model == model))
            version = Version(model, (last or 0) + 1, bundle, fingerprint, metrics, now(), run_id)
            db.execute(versions.insert().values(vars(version)))
            db.execute(runs.update().where(runs.c.id == run_id).values(version=version.number))
            ensure_aliases(db, model)
        return version

    def version(self, model: str, which: int | str | None = None) -> Version:
        """A version by number, the "latest", or by default the champion."""
        query = versions.select().where(versions.c.model == model).order_by(versions.c.number.desc())
        newest = self.read(query.limit(1))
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
        return Version(*self.read(query.where(versions.c.number == int(number)))[0])

    def remove_version(self, version: Version) -> bool:
        """Mark it, so that nothing can point at it again. False if an alias does now."""
        pointers = (aliases.c.champion, aliases.c.previous, aliases.c.anchor, aliases.c.challenger)
        with self.engine.begin() as db:
            in_use = db.execute(sa.select(*pointers).filter_by(model=version.model).with_for_update()).one()
            if version.number in in_use:
                return False
            db.execute(versions.update().filter_by(model=version.model, number=version.number).values(removed=True))
        return True

    def champion(self, model: str) -> Version | None:
        number = self.aliases_of(model).champion
        return None if number is None else self.version(model, number)

    def versions(self, model: str) -> list[Version]:
        query = versions.select().where(versions.c.model == model).order_by(versions.c.number)
        return [Version(*row) for row in self.read(query)]

    def experiments(self, model: str) -> set[int]:
        """The numbers of the versions that experiments have trained, and that no later run has taken up."""
        numbers = sa.select(runs.c.version).filter_by(model=model).where(runs.c.version.is_not(None))
        query = numbers.where(runs.c.is_experiment).except_(numbers.where(~runs.c.is_experiment))
        return {number for (number,) in self.read(query)}

    def aliases(self) -> dict[str, Aliases]:
        """By model. A rollout whose lease has lapsed is over."""
        leased = (aliases.c.lease_until > database_time()).label("leased")
        return {
            row.model: Aliases(
                row.champion,
                row.previous,
                row.anchor,
                Rollout(row.challenger, row.stage, row.share, bool(row.approved))
                if row.challenger and row.leased
                else None,
                bool(row.paused),
            )
            for row in self.read(sa.select(aliases, leased))
        }

    def aliases_of(self, model: str) -> Aliases:
        return self.aliases().get(model, Aliases())

    def events(self, model: str, limit: int | None) -> list[Event]:
        """Newest first."""
        query = audit.select().where(audit.c.model == model).order_by(audit.c.id.desc()).limit(limit)
        return [Event(*row) for row in self.read(query)]

    def standing_rollback(self, model: str) -> Event | None:
        """The last one, if nothing has been promoted since."""
        moves = audit.select().where(audit.c.model == model, audit.c.action.in_(["promoted", "rolled_back"]))
        last = self.read(moves.order_by(audit.c.id.desc()).limit(1))
        return next((Event(*row) for row in last if row.action == "rolled_back"), None)

    def note(self, subject: str) -> Any:
        return next((row.content for row in self.read(notes.select().where(notes.c.subject == subject))), None)

    def set_note(self, subject: str, content: Any) -> None:
        new = self.insert(notes).values(subject=subject, content=content)
        self.write(new.on_conflict_do_update(index_elements=["subject"], set_={"content": new.excluded.content}))

    def record_views(self, materialized: Sequence[MaterializedView], declared: Sequence[str]) -> None:
        """Views that are no longer `declared` are forgotten."""
        with self.engine.begin() as db:
            db.execute(
                views.delete().where(views.c.name.in_([v.name for v in materialized]) | views.c.name.not_in(declared))
            )
            for view in materialized:
                db.execute(views.insert().values(vars(view)))

    def views(self) -> dict[str, MaterializedView]:
        return {row.name: MaterializedView(*row) for row in self.read(views.select())}

    def record_replica(self, replica: str, deployment: str, models: dict[str, Any]) -> None:
        gone = replicas.c.seen_at < database_time(-SILENCE)
        report = {"id": replica, "deployment": deployment, "seen_at": database_time(), "models": models}
        with self.engine.begin() as db:
            db.execute(replicas.delete().where((replicas.c.id == replica) | gone))
            db.execute(replicas.insert().values(report))

    def forget_replica(self, replica: str) -> None:
        self.write(replicas.delete().where(replicas.c.id == replica))

    def replicas(self, deployment: str) -> list[dict[str, Any]]:
        """What each living replica of a deployment last reported, by model."""
        living = (replicas.c.deployment == deployment) & (replicas.c.seen_at >= database_time(-SILENCE))
        return [row.models for row in self.read(replicas.select().where(living))]

    def replicas_of(self, deployment: str, model: str) -> list[dict[str, Any]]:
        """The reports on one model, from the replicas that know it."""
        return [models[model] for models in self.replicas(deployment) if model in models]

    def time(self) -> datetime:
        """The present on the database's clock."""
        return self.read(sa.select(database_time()))[0][0]

    @cached_property
    def identity(self) -> str:
        return self.read(identity.select())[0].id

    def read(self, query: sa.Executable) -> list[sa.Row[*tuple[Any, ...]]]:
        with self.engine.connect() as db:
            return list(db.execute(query))

    def write(self, statement: sa.Executable) -> None:
        with self.engine.begin() as db:
            db.execute(statement)

    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """One that can be told what to do on a conflict."""
        return (sqlite if self.engine.dialect.name == "sqlite" else postgresql).insert(table)


def require_open(db: sa.Connection, run_id: int) -> None:
    """A restart of Postgres frees every lock. A run that starts after that closes this one, which must then stop."""
    if not db.execute(runs.select().where(runs.c.id == run_id, runs.c.outcome.is_(None)).with_for_update()).first():
        raise AdloomError("This run lost its lock, and a later run of the model has taken over.")


def ensure_aliases(db: sa.Connection, model: str) -> None:
    if not db.execute(aliases.select().where(aliases.c.model == model)).first():
        db.execute(aliases.insert().values(model=model))


def now() -> datetime:
    return datetime.now(UTC)
