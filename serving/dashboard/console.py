"""The Starlette application that answers every route but those under /v1. The list of routes is in `Console`."""

from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ...infra.errors import AdloomError, UsageError
from ...infra.registry import transitions
from ...infra.workspace import Workspace
from ..access import Access, Role
from ..api_keys import ADMIN
from ..requests import Refusal
from ..transport import body_of, error_response, status_of
from .assets import asset_routes
from .pages import Page, Pages
from .rendering import render
from .scoring import Scoring
from .service_routes import ServiceRoutes
from .sessions import role_of, sign_in, sign_out

NO_SUCH_PAGE = "There is no such page. Scores are at POST /v1/models/MODEL/predict."
AUDIT_NAME = "the dashboard"  # who the audit trail says has acted
LONGEST_REASON = 1000
LONGEST_RUN_ID = 9  # digits, so that it fits the database's integers
_FORM = "adloom.form"  # the key of a request's form in its ASGI scope

PageHandler = Callable[[Request], Page | Response]


class Console:
    """Serves the dashboard, and the routes for probes and scrapers. `app` is the ASGI application.

    Its handlers are plain functions, which Starlette runs in threads, because they wait for the registry.
    """

    def __init__(self, workspace: Workspace, deployment: str, access: Access, url: str, own_key: str) -> None:
        self._access = access
        self._scoring = Scoring(url, own_key)
        self._pages = pages = Pages(workspace, deployment)
        service = ServiceRoutes(pages, self._scoring, access, deployment)
        self._service_routes = [
            Route("/healthz", service.liveness),
            Route("/readyz", service.readiness),
            Route("/metrics", service.metrics),
            Route("/openapi.json", service.openapi),
        ]
        page_routes = [
            self._page_route("/", lambda request: pages.overview()),
            self._page_route("/features", self._features),
            self._page_route("/runs/{run_id}", self._run),
            self._page_route("/models/{model}", lambda request: pages.model(_model_of(request))),
            self._page_route("/models/{model}/segments", lambda request: pages.segments(_model_of(request))),
            self._page_route("/models/{model}/try", self._try_model, methods=["GET", "POST"]),
            self._page_route("/models/{model}/approve", lambda request: pages.confirm(_model_of(request), "approve")),
            self._page_route("/models/{model}/approve", self._approve, methods=["POST"]),
            self._page_route("/models/{model}/rollback", lambda request: pages.confirm(_model_of(request), "rollback")),
            self._page_route("/models/{model}/rollback", self._roll_back, methods=["POST"]),
            Route("/login", partial(self._for_browser, self._sign_in), methods=["POST"]),
            Route("/logout", partial(self._for_browser, lambda request: sign_out()), methods=["POST"]),
        ]
        self.app = Starlette(
            routes=[*self._service_routes, *page_routes, *asset_routes()],
            middleware=[Middleware(BaseHTTPMiddleware, dispatch=_read_request)],
            exception_handlers={404: self._unrouted, 405: self._unrouted},
        )
        self.app.router.redirect_slashes = False  # `_read_request` strips them

    # Who may see a page

    def _page_route(self, path: str, handler: PageHandler, methods: list[str] | None = None) -> Route:
        return Route(path, partial(self._for_signed_in, handler), methods=methods)

    def _for_browser(self, handler: Callable[[Request], Response], request: Request) -> Response:
        """Call a handler unless the request comes from another site, and show any refusal as a page."""
        try:
            self._access.require_own_name(request.headers)
            if request.method == "POST":
                self._access.require_own_page(request.headers)
            return handler(request)
        except (Refusal, AdloomError) as error:
            status = 404 if isinstance(error, UsageError) else status_of(error)
            return render("error", {"status": status, "message": str(error)}, status)

    def _for_signed_in(self, handler: PageHandler, request: Request) -> Response:
        """Like `_for_browser`, but ask for a key first, and render the handler's page inside the site's frame."""

        def respond(request: Request) -> Response:
            role = role_of(request, self._access)
            if role is None:
                return render("login", {}, status=401)
            page = handler(request)
            if isinstance(page, Response):
                return page
            return render(page.template, self._frame(role) | page.values)

        return self._for_browser(respond, request)

    def _frame(self, role: Role) -> dict[str, Any]:
        return self._pages.navigation() | {"role": role, "has_keys": bool(self._access.roles)}

    def _unrouted(self, request: Request, error: Exception) -> Response:
        if request.scope.get("route") in self._service_routes:
            raise Refusal(405, "Use GET.", {"Allow": "GET, HEAD"})
        return self._for_signed_in(_no_such_page, request)

    # Handlers

    def _sign_in(self, request: Request) -> Response:
        return sign_in(request, self._access, key=_form_of(request).get("key", "").strip())

    def _features(self, request: Request) -> Page:
        lookup = None
        view = request.query_params.get("view")
        if view in self._pages.registry.views():
            lookup = self._scoring.look_up(view, request.query_params.getlist("key"))
        return self._pages.features(lookup)

    def _run(self, request: Request) -> Page:
        run_id = request.path_params["run_id"]
        if not run_id.isdecimal() or len(run_id) > LONGEST_RUN_ID:
            raise Refusal(404, NO_SUCH_PAGE)
        return self._pages.run(int(run_id))

    def _try_model(self, request: Request) -> Page:
        model = self._pages.model_card(_model_of(request))
        form = _form_of(request)
        attempt = None
        if request.method == "POST" and model.champion and model.manifest:
            attempt = self._scoring.try_version(model.champion, model.manifest, form)
        return Page("try", {"model": model, "form": form, "attempt": attempt})

    def _approve(self, request: Request) -> Response:
        model = _model_of(request)
        transitions.approve(self._pages.registry, model, reason=self._confirmed_reason(request), who=AUDIT_NAME)
        return RedirectResponse(f"/models/{model}", 303)

    def _roll_back(self, request: Request) -> Response:
        model = _model_of(request)
        transitions.roll_back(self._pages.registry, model, reason=self._confirmed_reason(request), who=AUDIT_NAME)
        return RedirectResponse(f"/models/{model}", 303)

    def _confirmed_reason(self, request: Request) -> str:
        """Return the reason on a confirmation form, if an admin has sent it and the model is still as it showed."""
        if role_of(request, self._access) != "admin":
            raise Refusal(403, f"A scoring key can look, but not approve or roll back. That takes a key of {ADMIN}.")
        model = _model_of(request)
        form = _form_of(request)
        if form.get("state") != self._pages.model_card(model).state:  # this also stops a second click
            raise Refusal(409, f'"{model}" has changed since that page was shown, so nothing was done. Look again.')
        return form.get("reason", "")[:LONGEST_REASON].replace("\0", "")  # Postgres stores no NUL


async def _read_request(request: Request, call_next: RequestResponseEndpoint) -> Response:
    """Read every body within the same limits as under /v1, and answer an error that no page shows with JSON."""
    try:
        body = await body_of(request)
        request.scope[_FORM] = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
        request.scope["path"] = "/" + request.scope["path"].strip("/")
        return await call_next(request)
    except Exception as error:
        return error_response(error)


def _form_of(request: Request) -> dict[str, str]:
    return request.scope[_FORM]


def _model_of(request: Request) -> str:
    return request.path_params["model"]


def _no_such_page(request: Request) -> Page:
    raise Refusal(404, NO_SUCH_PAGE)
