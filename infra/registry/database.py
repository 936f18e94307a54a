"""Opens the registry's database and brings it to the current revision."""

from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError

from ..errors import AdloomError
from ..workspace import Workspace
from .tables import REVISION


def connect(workspace: Workspace) -> sa.Engine:
    try:
        embedded = workspace.database_url.startswith("sqlite")
        engine = sa.create_engine(
            workspace.database_url, pool_pre_ping=True, connect_args={"timeout": 30} if embedded else {}
        )
        if _revision(engine) != REVISION:
            with workspace.lock("migration"):
                _upgrade(engine)
    except (SQLAlchemyError, ImportError) as error:
        raise AdloomError(
            f"The registry does not open: {getattr(error, 'orig', error)}\n"
            "Check ADLOOM_DATABASE_URL or, if that is not set, .adloom/registry.db."
        ) from error
    return engine


def _revision(engine: sa.Engine) -> str | None:
    """Read without Alembic, whose import would take a third of the time of `adloom status`."""
    with engine.connect() as connection:
        if not sa.inspect(connection).has_table("alembic_version"):
            return None
        return connection.scalar(sa.text("SELECT version_num FROM alembic_version"))


def _upgrade(engine: sa.Engine) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    with engine.begin() as connection:
        if engine.dialect.name == "sqlite":
            # Python's driver opens no transaction for DDL, so a kill would leave half of the tables.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        config.attributes["connection"] = connection
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise AdloomError(f"The registry was written by a newer adloom ({error}). Upgrade.") from error
