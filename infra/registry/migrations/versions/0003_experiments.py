"""Marks the runs of `adloom train`, which must not count as attempts to ship."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("runs", sa.Column("is_experiment", sa.Boolean, nullable=False, server_default=sa.false()))
    op.execute("UPDATE runs SET is_experiment = true WHERE outcome = 'trained'")
