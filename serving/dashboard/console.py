"""Every route but those under /v1: health, metrics, the OpenAPI document and the dashboard, with who may use each."""

import asyncio
import gzip
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ...features.store.lookup import materialized_views
from ...infra.errors import AdloomError, Unreachable, UsageError
from ...infra.registry import transitions
from ...infra.workspace import Workspace
from ..access import Access, Role, bearer
from ..endpoints.openapi import openapi
from ..keys import ADMIN
from ..monitoring.prometheus import exposition
from ..requests import Refusal
from ..settings import ServingPlan
from ..transport import body_of, error_response, json_response, status_of
from .pages import Pages
from .rendering import render
from .scoring import Scoring

COOKIE = "adloom_key"
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_ASSETS: dict[str, Any] = {file.name: file for file in Path(__file__).with_name("static").iterdir()}
_ASSETS["plotly.js"] = files("plotly") / "package_data" / "plotly.min.js"


class Console:
    def __init__(self, workspace: Workspace, deployment: str, access: Access, url: str, own_key: str) -> None:
        self._access, self._deployment, self._scoring = access, deployment, Scoring(url, own_key)
        self._pages = Pages(workspace, deployment)
        self._registry = self._pages.registry
        self._plan = ServingPlan()  # as last read

    async def __call__(self, request: Request) -> Response:
        path = request.scope["path"].strip("/").split("/")
        try:
            form = dict(parse_qsl((await body_of(request)).decode(errors="replace"), keep_blank_values=True))
            return await asyncio.to_thread(
                lambda: self._for_programs(request, path) or self._for_people(request, path, form)
            )
        except Exception as error:
            return error_response(error)

    def _for_programs(self, request: Request, path: list[str]) -> Response | None:
        if path not in (["healthz"], ["readyz"], ["metrics"], ["openapi.json"]):
            return None
        if request.method not in ("GET", "HEAD"):
            raise Refusal(405, "Use GET.", {"Allow": "GET, HEAD"})
        if path == ["healthz"]:
            return json_response({"status": "alive"})
        if path == ["readyz"]:
            return json_response(self._readiness())
        if not self._role(request):
            raise Refusal(401, "Send an API key, as the header `Authorization: Bearer KEY`.")
        if path == ["metrics"]:
            text = exposition(self._registry, self._deployment, self._pages.manifest)
            return Response(text, media_type="text/plain; version=0.0.4")
        champions = {
            model: manifest
            for model, aliases in self._registry.aliases().items()
            if aliases.champion and (manifest := self._pages.manifest(model, aliases.champion))
        }
        return json_response(openapi(champions, materialized_views(self._registry), bool(self._access.roles)))

    def _readiness(self) -> dict[str, Any]:
        """Ask a replica what it has loaded. Scoring goes on without the registry, so readiness does too."""
        loaded = self._scoring.call("/v1/models")
        if not loaded["models"]:
            with suppress(Unreachable):
                self._plan = ServingPlan.stored(self._registry)
            if self._plan.models or not self._plan.views:
                raise Refusal(503, "No model is loaded yet. Ship one with `adloom run`.")
            if not loaded["views"]:
                raise Refusal(503, "No view is online yet. Run `adloom materialize`.")
        return {"status": "ready", "models": loaded["models"], "views": loaded["views"]}

    def _for_people(self, request: Request, path: list[str], form: dict[str, str]) -> Response:
        if len(path) == 2 and path[0] == "static" and path[1] in _ASSETS:
            return _asset(path[1], request)
        role = self._role(request)
        try:
            self._access.require_own_name(request.headers)
            if request.method == "POST":
                self._access.require_own_page(request.headers)
                if path in (["login"], ["logout"]):
                    return self._log_in(form.get("key", "").strip(), request) if path == ["login"] else _log_out()
            if not role:
                return render("login", {}, 401)
            if isinstance(page := self._page(request, path, form, role), Response):
                return page
            return render(page[0], self._pages.frame() | page[1] | {"role": role, "keyed": bool(self._access.roles)})
        except (Refusal, AdloomError) as error:
            status = 404 if isinstance(error, UsageError) else status_of(error)
            return render("error", {"status": status, "message": str(error)}, status)

    def _page(self, request: Request, path: list[str], form: dict[str, str], role: Role) -> Response | tuple[str, dict]:
        pages = self._pages
        match request.method.replace("HEAD", "GET"), *path:
            case "GET", "":
                return "overview", pages.overview()
            case "GET", "models", model:
                return "model", pages.model(model)
            case "GET", "models", model, "segments":
                return "segments", pages.segments(model)
            case "GET" | "POST", "models", model, "try":
                page = pages.champion(model)
                return "try", page | self._scoring.try_model(model, page, form if request.method == "POST" else None)
            case "GET", "models", model, "approve" | "rollback" as action:
                return "confirm", pages.champion(model) | {"action": action}
            case "POST", "models", model, "approve" | "rollback" as action:
                self._change(model, action, form, role)
                return RedirectResponse(f"/models/{model}", 303)
            case "GET", "runs", number if number.isdecimal() and len(number) < 10:
                return "run", pages.run(int(number))
            case "GET", "features":
                page = pages.features()
                return "features", page | self._scoring.look_up(page["views"], request.query_params)
        raise Refusal(404, "There is no such page. Scores are at POST /v1/models/MODEL/predict.")

    def _change(self, model: str, action: str, form: dict[str, str], role: Role) -> None:
        if role != "admin":
            raise Refusal(403, f"A scoring key can look, but not approve or roll back. That takes a key of {ADMIN}.")
        if form.get("state") != self._pages.champion(model)["state"]:  # also what stops a second click
            raise Refusal(409, f'"{model}" has changed since that page was shown, so nothing was done. Look again.')
        reason = form.get("reason", "")[:1000].replace("\0", "")
        if action == "approve":
            transitions.approve(self._registry, model, reason, who="the dashboard")
        else:
            transitions.roll_back(self._registry, model, None, reason, who="the dashboard")

    def _role(self, request: Request) -> Role | None:
        if not self._access.roles:
            return "admin"
        return self._access.role_of(bearer(request.headers) or request.cookies.get(COOKIE, ""))

    def _log_in(self, key: str, request: Request) -> Response:
        if not self._access.role_of(key):
            return render("login", {"wrong": True}, 401)
        response, secure = RedirectResponse("/", 303), request.headers.get("origin", "").startswith("https:")
        response.set_cookie(COOKIE, key, httponly=True, samesite="strict", secure=secure)
        return response


def _log_out() -> Response:
    response = RedirectResponse("/", 303)
    response.delete_cookie(COOKIE)
    return response


def _asset(name: str, request: Request) -> Response:
    headers, kind = {"Cache-Control": "max-age=3600", "Vary": "Accept-Encoding"}, _TYPES[Path(name).suffix]
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(_compressed(name), headers=headers | {"Content-Encoding": "gzip"}, media_type=kind)
    return Response(_ASSETS[name].read_bytes(), headers=headers, media_type=kind)


@cache
def _compressed(name: str) -> bytes:
    return gzip.compress(_ASSETS[name].read_bytes(), 3)
