"""Reads the bodies of requests, and writes answers and errors as JSON."""

import asyncio
import logging
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ..infra.errors import Unreachable
from .requests import MAX_BODY_BYTES, Refusal
from .shedding import PART_BYTES, PART_S, TOO_SLOW

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}
log = logging.getLogger(__name__)


async def body_of(request: Request) -> bytes:
    """Read the body, within the limits on size and time. It is counted as it arrives, since it may be chunked."""
    chunks = []
    size = 0
    parts = 0  # each whole part that arrives earns time for the next
    try:
        async with asyncio.timeout(PART_S) as deadline:
            async for chunk in request.stream():
                chunks.append(chunk)
                size += len(chunk)
                if size > MAX_BODY_BYTES:
                    raise Refusal(413, f"The body is larger than {MAX_BODY_BYTES >> 20} MiB. Send the rows in parts.")
                if size // PART_BYTES > parts:
                    parts = size // PART_BYTES
                    deadline.reschedule(asyncio.get_running_loop().time() + PART_S)
    except TimeoutError:
        raise Refusal(408, TOO_SLOW) from None
    except ClientDisconnect:
        raise Refusal(400, "The client left before it had sent the body.") from None
    return b"".join(chunks)


def json_response(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def status_of(error: Exception) -> int:
    if isinstance(error, Refusal):
        return error.status
    return 503 if isinstance(error, Unreachable) else 500


def error_response(error: Exception) -> Response:
    """Answer an error with JSON. The details of an unexpected one go to the log, and not to the client."""
    status = status_of(error)
    message = str(error)
    if status == 500:
        log.error("A request failed.", exc_info=error)
        message = f"This is a fault in adloom ({type(error).__name__}). The replica's log has more."
    return json_response({"error": message}, status, getattr(error, "headers", None) or _HEADERS.get(status))
