"""Connects to a source's database. Its address may hold secrets, so no message ever quotes any part of it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError, NoSuchModuleError, SQLAlchemyError

from ....infra.errors import DataRefused
from ...settings import Source
from .errors import SourceUnavailable, SourceUnreachable

CONNECT_TIMEOUT_S = 10
_LOGIN_REFUSED = re.compile("authenticat|password|access denied|login failed|does not exist|unknown database", re.I)


@contextmanager
def connected(source: Source, root: Path) -> Iterator[sa.Connection]:
    """Give a connection that commits nothing, and is read-only on Postgres and SQLite."""
    url = _address(source, root)
    with _connect(source, url) as connection:
        try:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("PRAGMA query_only = ON")
            if connection.dialect.name == "postgresql":
                connection.execution_options(postgresql_readonly=True)
            yield connection
        except SQLAlchemyError as error:
            if isinstance(error, DBAPIError) and error.connection_invalidated:
                raise SourceUnreachable(f"{source.name}: the database closed the connection. Try again.") from None
            driver_error = getattr(error, "orig", None) or error
            cause, _, _ = _without_address(str(driver_error), url).strip().partition("\n")
            raise DataRefused(f"{source.name} failed: {cause.rstrip('.')}. Fix the source's `sql`.") from None


def _address(source: Source, root: Path) -> sa.URL:
    """Read the database's address from the environment. A SQLite path is relative to the project's `root`."""
    variable = source.connection or ""
    text = os.environ.get(variable, "").strip()
    if not text:
        raise SourceUnavailable(f"{source.name}: {variable} is not set. Set it to the database's SQLAlchemy address.")
    try:
        url = sa.make_url(re.sub("^postgres(ql)?://", "postgresql+psycopg://", text))
    except SQLAlchemyError, ValueError:
        raise SourceUnavailable(
            f"{source.name}: {variable} does not hold a SQLAlchemy address. Write it as "
            "dialect://user:password@host/database, with special characters percent-encoded."
        ) from None
    names_a_file = url.database not in (None, "", ":memory:") and "uri" not in url.query
    if url.get_backend_name() == "sqlite" and names_a_file:
        file = root / str(url.database)
        url = url.set(database=str(file))
        if not file.is_file():  # SQLite would create it
            raise SourceUnavailable(f"{source.name}: {variable} names a SQLite file that is absent. Check its path.")
    return url


def _connect(source: Source, url: sa.URL) -> sa.Connection:
    """Connect. A driver's own words about a failed connection name the host and the user, so they are left out."""
    if url.drivername == "postgresql+psycopg" and "connect_timeout" not in url.query:
        url = url.update_query_dict({"connect_timeout": str(CONNECT_TIMEOUT_S)})
    advice = f"Check the address in {source.connection}."
    try:
        return sa.create_engine(url, poolclass=sa.NullPool).connect()
    except NoSuchModuleError:
        raise SourceUnavailable(
            f"{source.name}: SQLAlchemy has no dialect for this kind of database. Install its package. {advice}"
        ) from None
    except ImportError as error:
        package = "'adloom[postgres]'" if error.name == "psycopg" else error.name
        raise SourceUnavailable(f"{source.name}: the database's driver is not installed. Install {package}.") from None
    except Exception as error:  # drivers raise errors of their own, too
        if _LOGIN_REFUSED.search(str(error)):
            fault = "the user, password or database name was refused"
            raise SourceUnavailable(f"{source.name}: {fault}. {advice}") from None
        fault = f"the database does not answer ({type(error).__name__})"
        raise SourceUnreachable(f"{source.name}: {fault}. {advice}") from None


def _without_address(message: str, url: sa.URL) -> str:
    """Mask each part of the address in a message, the longest first, since one part may contain another."""
    options = [value for values in url.normalized_query.values() for value in values]
    parts = [url.password, url.username, url.host, url.port, url.database, *options]
    for part in sorted(map(str, filter(None, parts)), key=len, reverse=True):
        message = re.sub(rf"(?<!\w){re.escape(part)}(?!\w)", "***", message)
    return message
