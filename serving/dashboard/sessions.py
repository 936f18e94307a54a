"""Signing in to the dashboard. A session is an API key in a cookie, so the server keeps none."""

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ..access import Access, Role, bearer
from .rendering import render

COOKIE = "adloom_key"


def role_of(request: Request, access: Access) -> Role | None:
    """Return the role of the key in a request's header or cookie. If no keys are set, everyone is an admin."""
    if not access.roles:
        return "admin"
    return access.role_of(bearer(request.headers) or request.cookies.get(COOKIE, ""))


def sign_in(request: Request, access: Access, key: str) -> Response:
    if not access.role_of(key):
        return render("login", {"is_wrong_key": True}, status=401)
    # adloom speaks plain HTTP, so only the browser knows whether TLS is in front of it.
    over_tls = request.headers.get("origin", "").startswith("https:")
    response = RedirectResponse("/", 303)
    response.set_cookie(COOKIE, key, httponly=True, samesite="strict", secure=over_tls)
    return response


def sign_out() -> Response:
    response = RedirectResponse("/", 303)
    response.delete_cookie(COOKIE)
    return response
