"""The registry's tables. A change here needs a migration, and a new `REVISION`."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from .replica_state import ReplicaState
from .run_details import CheckRecord, StepRecord, VerdictRecord
from .serialization import from_json, to_json

REVISION = "0004"


class Instant(sa.TypeDecorator[datetime]):
    """A UTC time, which SQLite would otherwise return without its zone."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


class TypedJson(sa.TypeDecorator[Any]):
    """A JSON column that takes and gives values of one Python type."""

    impl = sa.JSON
    cache_ok = True

    def __init__(self, value_type: Any) -> None:
        super().__init__()
        self.value_type = value_type

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> Any:
        return None if value is None else to_json(self.value_type, value)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        return None if value is None else from_json(self.value_type, value)


metadata = sa.MetaData()

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("model", sa.Text, nullable=False, index=True),
    sa.Column("started_at", Instant, nullable=False),
    sa.Column("ended_at", Instant),
    sa.Column("outcome", sa.Text),
    sa.Column("version", sa.Integer),
    sa.Column("reasons", sa.JSON, nullable=False),
    sa.Column("checks", TypedJson(list[CheckRecord])),
    sa.Column("verdict", TypedJson(VerdictRecord)),
    sa.Column("steps", TypedJson(list[StepRecord])),
    sa.Column("is_experiment", sa.Boolean, nullable=False, server_default=sa.false()),
)

versions = sa.Table(
    "versions",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("bundle", sa.Text, nullable=False),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("metrics", sa.JSON, nullable=False),
    sa.Column("created_at", Instant, nullable=False),
    sa.Column("run_id", sa.ForeignKey("runs.id"), nullable=False),
    sa.Column("removed", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("fitted_until", Instant),
    sa.Column("holdout_until", Instant),
)

# One row per model, so that a single UPDATE moves all of its aliases together.
aliases = sa.Table(
    "aliases",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("champion", sa.Integer),
    sa.Column("previous", sa.Integer),
    sa.Column("anchor", sa.Integer),
    sa.Column("challenger", sa.Integer),
    sa.Column("stage", sa.Text),
    sa.Column("share", sa.Float),
    sa.Column("approved", sa.Boolean),
    sa.Column("lease_until", Instant),
    sa.Column("paused", sa.Boolean),
)

# What each serving replica has loaded, and what it has seen of a challenger.
replicas = sa.Table(
    "replicas",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("deployment", sa.Text, nullable=False),
    sa.Column("seen_at", Instant, nullable=False),
    sa.Column("models", TypedJson(dict[str, ReplicaState]), nullable=False),
)

# The project's views, as last materialized.
views = sa.Table(
    "views",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("definition", sa.JSON, nullable=False),
    sa.Column("as_of", Instant, nullable=False),
    sa.Column("materialized_at", Instant, nullable=False),
    sa.Column("entities", sa.BigInteger, nullable=False),
    sa.Column("coverage", sa.Float),
    sa.Column("newest_row", Instant),
)

# Small documents by subject, such as a source's baseline, or the settings that `adloom up` last accepted.
notes = sa.Table(
    "notes", metadata, sa.Column("subject", sa.Text, primary_key=True), sa.Column("content", sa.JSON, nullable=False)
)

# One row: a random name that keeps projects apart in a shared Redis.
identity = sa.Table("identity", metadata, sa.Column("id", sa.Text, primary_key=True))

# Who moved which alias, when and why.
audit = sa.Table(
    "audit",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("at", Instant, nullable=False),
    sa.Column("who", sa.Text, nullable=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("version", sa.Integer),
    sa.Column("reason", sa.Text, nullable=False),
)

# What replicas have counted, by version and period.
traffic = sa.Table(
    "traffic",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("period", Instant, primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("counts", sa.JSON, nullable=False),
)

# A sample of the scores that were served. Clients' labels for them are in `feedback`.
predictions = sa.Table(
    "predictions",
    metadata,
    sa.Column("request_id", sa.Text, primary_key=True),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("at", Instant, nullable=False, index=True),
    sa.Column("scores", sa.LargeBinary, nullable=False),
)

feedback = sa.Table(
    "feedback",
    metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("request_id", sa.Text, nullable=False),
    sa.Column("row", sa.Integer, nullable=False),
    sa.Column("at", Instant, nullable=False, index=True),
    sa.Column("label", sa.JSON),
)

alerts = sa.Table(
    "alerts",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("at", Instant, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("open", sa.Boolean, nullable=False),
    sa.Column("sent", sa.Boolean, nullable=False),
)
