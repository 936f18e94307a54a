"""Traffic, the prediction log, alerts and notes; a run's steps; removed versions; a view's coverage."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    instant = sa.DateTime(timezone=True)
    op.add_column("runs", sa.Column("steps", sa.JSON))
    op.add_column("versions", sa.Column("removed", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("views", sa.Column("coverage", sa.Float))
    op.add_column("views", sa.Column("newest_row", instant))
    op.create_table(
        "notes", sa.Column("subject", sa.Text, primary_key=True), sa.Column("content", sa.JSON, nullable=False)
    )
    op.execute("INSERT INTO notes SELECT 'baseline/' || subject, content FROM baselines")
    op.drop_table("baselines")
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
