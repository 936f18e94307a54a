"""Reads and writes runs, versions, views and replicas. Whatever moves an alias is in `transitions`."""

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
from .replica_state import ReplicaState
from .run_details import CheckRecord, StepRecord, VerdictRecord
from .tables import aliases, audit, identity, notes, replicas, runs, versions, views

INTERRUPTED = "The run was interrupted."
SILENCE = timedelta(seconds=10)  # a replica that has not reported for this long counts as gone

Row = sa.Row[*tuple[Any, ...]]


class Registry:
    """A project's SQL database, which every process of the project opens for itself."""

    def __init__(self, workspace: Workspace) -> None:
        self.engine = connect(workspace)
        self.locks = Locks(workspace, self.engine)

    # Runs

    def start_run(self, model: str, is_experiment: bool = False) -> int:
        """Record a new run, and return its id.

        Call this with the model's lock held. Any run of the same kind that is still open has then lost its process,
        and is closed here.
        """
        with self.engine.begin() as db:
            abandoned = runs.update().filter_by(model=model, outcome=None, is_experiment=is_experiment)
            db.execute(abandoned.values(outcome="failed", ended_at=now(), reasons=[INTERRUPTED]))
            if not is_experiment:
                db.execute(aliases.update().filter_by(model=model).values(challenger=None))
            insert = runs.insert().values(model=model, started_at=now(), reasons=[], is_experiment=is_experiment)
            run_id = db.execute(insert.returning(runs.c.id)).scalar_one()
            if not is_experiment and rolled_back_since_asked(db, model):
                outrank_runs(db, model)
        return run_id

    def record_checks(self, run_id: int, checks: Sequence[CheckRecord]) -> None:
        self.update_run(run_id, checks=list(checks))

    def record_verdict(self, run_id: int, verdict: VerdictRecord) -> None:
        self.update_run(run_id, verdict=verdict)

    def record_steps(self, run_id: int, steps: Sequence[StepRecord]) -> None:
        self.update_run(run_id, steps=list(steps))

    def end_run(self, run_id: int, report: RunReport) -> None:
        self.update_run(run_id, ended_at=now(), outcome=report.outcome, version=report.version, reasons=report.reasons)

    def update_run(self, run_id: int, **columns: Any) -> None:
        self.write(runs.update().filter_by(id=run_id).values(columns))

    def run(self, run_id: int) -> Run:
        row = self.read_first(runs.select().filter_by(id=run_id))
        if row is None:
            raise UsageError(f"There is no run {run_id}. `adloom status` lists the recent ones.")
        return self._failed_if_abandoned(Run(*row))

    def runs(self, model: str, limit: int) -> list[Run]:
        """Return a model's last runs, newest first."""
        query = runs.select().filter_by(model=model).order_by(runs.c.id.desc()).limit(limit)
        return [self._failed_if_abandoned(Run(*row)) for row in self.read(query)]

    def last_attempt(self, model: str) -> Run | None:
        """Return the newest run that set out to ship a version."""
        row = self.read_first(runs.select().filter_by(model=model, is_experiment=False).order_by(runs.c.id.desc()))
        return None if row is None else Run(*row)

    def runs_without_promotion(self, model: str) -> int:
        """Count the runs in a row, up to now, that set out to ship a version and did not."""
        is_attempt = (runs.c.model == model) & ~runs.c.is_experiment
        succeeded = runs.c.outcome.in_(["promoted", "unchanged"])
        last_success = sa.select(sa.func.coalesce(sa.func.max(runs.c.id), 0)).where(is_attempt, succeeded)
        ended_since = (runs.c.id > last_success.scalar_subquery()) & runs.c.outcome.is_not(None)
        return self.read(sa.select(sa.func.count()).where(is_attempt, ended_since))[0][0]

    def _failed_if_abandoned(self, run: Run) -> Run:
        """Show an open run as failed if its lock is free, since its process is then gone."""
        if run.outcome or self.locks.is_held(run_lock(run.model, run.is_experiment)):
            return run
        # It may have ended, and freed its lock, since it was read.
        run = Run(*self.read(runs.select().filter_by(id=run.id))[0])
        return run if run.outcome else replace(run, outcome="failed", reasons=[INTERRUPTED])

    # Versions

    def add_version(
        self,
        model: str,
        bundle: str,
        fingerprint: str,
        metrics: Metrics,
        run_id: int,
        *,
        fitted_until: datetime | None = None,
        holdout_until: datetime | None = None,
    ) -> Version:
        """Give a bundle the model's next version number. Call this only once the bundle is fully stored."""
        # Without the lock, an experiment and a run could both take the same number.
        with self.locks.hold(f"version-{model}"), self.engine.begin() as db:
            require_open(db, run_id)
            last_number = db.scalar(sa.select(sa.func.max(versions.c.number)).where(versions.c.model == model))
            version = Version(
                model=model,
                number=(last_number or 0) + 1,
                bundle=bundle,
                fingerprint=fingerprint,
                metrics=metrics,
                created_at=now(),
                run_id=run_id,
                fitted_until=fitted_until,
                holdout_until=holdout_until,
            )
            db.execute(versions.insert().values(vars(version)))
            db.execute(runs.update().filter_by(id=run_id).values(version=version.number))
            ensure_aliases(db, model)
        return version

    def version(self, model: str, which: int | str | None = None) -> Version:
        """Return a version by its number, the "latest", or by default the champion."""
        of_model = versions.select().filter_by(model=model)
        latest = self.read_first(of_model.order_by(versions.c.number.desc()))
        if latest is None:
            raise UsageError(f'Model "{model}" has no version yet. Train one with `adloom run {model}`.')
        if which == "latest":
            return Version(*latest)
        number = self.aliases_of(model).champion if which is None else which
        if number is None:
            raise UsageError(
                f'Model "{model}" has no champion yet. Add `--version latest` to use version '
                f"{latest.number}, or ship one with `adloom run {model}`."
            )
        if not str(number).isdecimal() or not 1 <= int(number) <= latest.number:
            raise UsageError(f'Model "{model}" has no version "{number}". Its latest is {latest.number}.')
        return Version(*self.read(of_model.filter_by(number=int(number)))[0])

    def champion(self, model: str) -> Version | None:
        number = self.aliases_of(model).champion
        return None if number is None else self.version(model, number)

    def versions(self, model: str) -> list[Version]:
        """Return all of a model's versions, oldest first."""
        query = versions.select().filter_by(model=model).order_by(versions.c.number)
        return [Version(*row) for row in self.read(query)]

    def experiments(self, model: str) -> set[int]:
        """Return the numbers of the versions that experiments have trained, and that no later run has taken up."""
        numbers = sa.select(runs.c.version).filter_by(model=model).where(runs.c.version.is_not(None))
        query = numbers.where(runs.c.is_experiment).except_(numbers.where(~runs.c.is_experiment))
        return {number for (number,) in self.read(query)}

    def remove_version(self, version: Version) -> bool:
        """Mark a version as removed, so that no alias can point at it again. Return False if one does now."""
        pointers = sa.select(aliases.c.champion, aliases.c.previous, aliases.c.anchor, aliases.c.challenger)
        with self.engine.begin() as db:
            in_use = db.execute(pointers.filter_by(model=version.model).with_for_update()).one()
            if version.number in in_use:
                return False
            db.execute(versions.update().filter_by(model=version.model, number=version.number).values(removed=True))
        return True

    # Aliases and the audit trail

    def aliases(self) -> dict[str, Aliases]:
        """Return each model's aliases. A rollout whose lease has lapsed is over, and is left out."""
        is_leased = (aliases.c.lease_until > database_time()).label("is_leased")
        return {row.model: _aliases_in(row) for row in self.read(sa.select(aliases, is_leased))}

    def aliases_of(self, model: str) -> Aliases:
        return self.aliases().get(model, Aliases())

    def events(self, model: str, limit: int | None) -> list[Event]:
        """Return a model's audit trail, newest first."""
        query = audit.select().filter_by(model=model).order_by(audit.c.id.desc()).limit(limit)
        return [Event(*row) for row in self.read(query)]

    def standing_rollback(self, model: str) -> Event | None:
        """Return the model's last rollback, if nothing has been promoted since."""
        moves = audit.select().filter_by(model=model).where(audit.c.action.in_(["promoted", "rolled_back"]))
        last = self.read_first(moves.order_by(audit.c.id.desc()))
        return Event(*last) if last and last.action == "rolled_back" else None

    # Notes. `Note` gives them their types.

    def note(self, subject: str) -> Any:
        """Return a note's parsed JSON, or None if there is no such note."""
        row = self.read_first(notes.select().filter_by(subject=subject))
        return None if row is None else row.content

    def set_note(self, subject: str, content: Any) -> None:
        insert = self.insert(notes).values(subject=subject, content=content)
        self.write(insert.on_conflict_do_update(index_elements=["subject"], set_={"content": insert.excluded.content}))

    # Views

    def record_views(self, materialized: Sequence[MaterializedView], declared: Sequence[str]) -> None:
        """Record the views that have just been materialized, and forget those that are no longer declared."""
        replaced = views.c.name.in_([view.name for view in materialized])
        with self.engine.begin() as db:
            db.execute(views.delete().where(replaced | views.c.name.not_in(declared)))
            for view in materialized:
                db.execute(views.insert().values(vars(view)))

    def views(self) -> dict[str, MaterializedView]:
        return {row.name: MaterializedView(*row) for row in self.read(views.select())}

    # Replicas

    def record_replica(self, replica: str, deployment: str, models: dict[str, ReplicaState]) -> None:
        """Replace a replica's report, and drop those of replicas that have gone silent."""
        is_gone = replicas.c.seen_at < database_time(-SILENCE)
        with self.engine.begin() as db:
            db.execute(replicas.delete().where((replicas.c.id == replica) | is_gone))
            db.execute(
                replicas.insert().values(id=replica, deployment=deployment, seen_at=database_time(), models=models)
            )

    def forget_replica(self, replica: str) -> None:
        self.write(replicas.delete().filter_by(id=replica))

    def replicas(self, deployment: str) -> list[dict[str, ReplicaState]]:
        """Return what each living replica of a deployment last reported, by model."""
        is_alive = replicas.c.seen_at >= database_time(-SILENCE)
        return [row.models for row in self.read(replicas.select().filter_by(deployment=deployment).where(is_alive))]

    def replicas_of(self, deployment: str, model: str) -> list[ReplicaState]:
        """Return the reports on one model, from the replicas that know it."""
        return [models[model] for models in self.replicas(deployment) if model in models]

    # The database itself

    def time(self) -> datetime:
        """Return the present on the database's clock."""
        return self.read(sa.select(database_time()))[0][0]

    @cached_property
    def identity(self) -> str:
        """A random name that keeps this project apart from others in a shared Redis."""
        return self.read(identity.select())[0].id

    def read(self, query: sa.Executable) -> list[Row]:
        with self.engine.connect() as db:
            return list(db.execute(query))

    def read_first(self, query: sa.Select[*tuple[Any, ...]]) -> Row | None:
        rows = self.read(query.limit(1))
        return rows[0] if rows else None

    def write(self, statement: sa.Executable) -> None:
        with self.engine.begin() as db:
            db.execute(statement)

    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """Start an INSERT in the database's own dialect, which can be told what to do on a conflict."""
        dialect = sqlite if self.engine.dialect.name == "sqlite" else postgresql
        return dialect.insert(table)


def require_open(db: sa.Connection, run_id: int) -> None:
    """Raise if a later run has closed this one.

    That can happen after a restart of Postgres, which frees every lock while their holders live on.
    """
    still_open = runs.select().filter_by(id=run_id, outcome=None).with_for_update()
    if not db.execute(still_open).first():
        raise AdloomError("This run lost its lock, and a later run of the model has taken over.")


def ensure_aliases(db: sa.Connection, model: str) -> None:
    """Give the model its row of aliases, if it has none yet."""
    if not db.execute(aliases.select().filter_by(model=model)).first():
        db.execute(aliases.insert().values(model=model))


def now() -> datetime:
    return datetime.now(UTC)


def _aliases_in(row: Row) -> Aliases:
    rollout = None
    if row.challenger and row.is_leased:
        rollout = Rollout(challenger=row.challenger, stage=row.stage, share=row.share, approved=bool(row.approved))
    return Aliases(
        champion=row.champion, previous=row.previous, anchor=row.anchor, rollout=rollout, paused=bool(row.paused)
    )
