"""The first tables. Their revision is 0002, because that is what the first release stored."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = None


def upgrade() -> None:
    instant = sa.DateTime(timezone=True)
    op.create_table(
        "runs",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("model", sa.Text, nullable=False, index=True),
        sa.Column("started_at", instant, nullable=False),
        sa.Column("ended_at", instant),
        sa.Column("outcome", sa.Text),
        sa.Column("version", sa.Integer),
        sa.Column("reasons", sa.JSON, nullable=False),
        sa.Column("checks", sa.JSON),
        sa.Column("verdict", sa.JSON),
        sa.Column("steps", sa.JSON),
    )
    op.create_table(
        "versions",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("bundle", sa.Text, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("metrics", sa.JSON, nullable=False),
        sa.Column("created_at", instant, nullable=False),
        sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.id"), nullable=False),
        sa.Column("removed", sa.Boolean, nullable=False, server_default=sa.false()),
    )
    op.create_table(
        "aliases",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("champion", sa.Integer),
        sa.Column("previous", sa.Integer),
        sa.Column("anchor", sa.Integer),
        sa.Column("challenger", sa.Integer),
        sa.Column("stage", sa.Text),
        sa.Column("share", sa.Float),
        sa.Column("approved", sa.Boolean),
        sa.Column("lease_until", instant),
        sa.Column("paused", sa.Boolean),
    )
    op.create_table(
        "replicas",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("deployment", sa.Text, nullable=False),
        sa.Column("seen_at", instant, nullable=False),
        sa.Column("models", sa.JSON, nullable=False),
    )
    op.create_table(
        "views",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("definition", sa.JSON, nullable=False),
        sa.Column("as_of", instant, nullable=False),
        sa.Column("materialized_at", instant, nullable=False),
        sa.Column("entities", sa.BigInteger, nullable=False),
        sa.Column("coverage", sa.Float),
        sa.Column("newest_row", instant),
    )
    op.create_table(
        "notes", sa.Column("subject", sa.Text, primary_key=True), sa.Column("content", sa.JSON, nullable=False)
    )
    identity = op.create_table("identity", sa.Column("id", sa.Text, primary_key=True))
    op.create_table(
        "audit",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("at", instant, nullable=False),
        sa.Column("who", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("version", sa.Integer),
        sa.Column("reason", sa.Text, nullable=False),
    )
    op.create_table(
        "traffic",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("period", instant, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("counts", sa.JSON, nullable=False),
    )
    op.create_table(
        "predictions",
        sa.Column("request_id", sa.Text, primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("at", instant, nullable=False, index=True),
        sa.Column("scores", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "feedback",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("request_id", sa.Text, nullable=False),
        sa.Column("row", sa.Integer, nullable=False),
        sa.Column("at", instant, nullable=False, index=True),
        sa.Column("label", sa.JSON),
    )
    op.create_table(
        "alerts",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("at", instant, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("open", sa.Boolean, nullable=False),
        sa.Column("sent", sa.Boolean, nullable=False),
    )
    op.bulk_insert(identity, [{"id": f"adloom_{secrets.token_hex(4)}"}])
