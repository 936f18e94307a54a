"""Records how far each version's data reaches in time, so that its age is known without reading its bundle."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("versions", sa.Column("fitted_until", sa.DateTime(timezone=True)))
    op.add_column("versions", sa.Column("holdout_until", sa.DateTime(timezone=True)))
