"""The applications that uvicorn runs as adloom's own Prefect server.

`prefect server start` cannot listen on a socket that is already open, which is how a reserved port is handed over.
"""

from fastapi import FastAPI
from prefect.server.api.server import create_app


def lasting_server() -> FastAPI:
    """Make the server of `adloom up`, with a UI and a scheduler."""
    return create_app(final=True)  # no other application follows in this process, so Prefect may free some memory


def temporary_server() -> FastAPI:
    """Make the server of one command, which only records its runs."""
    return create_app(ephemeral=True, final=True)
