"""The dashboard's static files. They need no key, since the sign-in page uses them too."""

import gzip
from functools import cache, partial
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {"Cache-Control": "max-age=3600", "Vary": "Accept-Encoding"}


def asset_routes() -> list[Route]:
    """Give each file its route. Starlette's own GZip middleware would compress Plotly's megabytes anew each time."""
    assets: dict[str, Traversable] = {file.name: file for file in Path(__file__).with_name("static").iterdir()}
    assets["plotly.js"] = files("plotly") / "package_data" / "plotly.min.js"
    return [Route(f"/static/{name}", partial(_send, file)) for name, file in assets.items()]


def _send(file: Traversable, request: Request) -> Response:
    media_type = _MEDIA_TYPES[Path(file.name).suffix]
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(_compressed(file), headers=_HEADERS | {"Content-Encoding": "gzip"}, media_type=media_type)
    return Response(file.read_bytes(), headers=_HEADERS, media_type=media_type)


@cache
def _compressed(file: Traversable) -> bytes:
    return gzip.compress(file.read_bytes(), compresslevel=3)
