"""Who may call what: API keys, and the rules that keep pages of other sites out."""

import hashlib
import ipaddress
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from ..infra.errors import UsageError
from .api_keys import ADMIN, NEW_KEY, SCORING, keys_in
from .requests import Refusal

Role = Literal["scoring", "admin"]


@dataclass(frozen=True)
class Access:
    """With no keys, anyone on this machine may do anything."""

    roles: dict[bytes, Role] = field(default_factory=dict, repr=False)  # by digest, so timing tells nothing of a key

    @classmethod
    def from_environment(cls, own_key: str, host: str = "127.0.0.1") -> Access:
        """Read the API keys, and refuse a set-up that would leave the service open.

        `own_key` is the scoring key of rollouts and of the dashboard.
        """
        scoring = keys_in(SCORING)
        admin = keys_in(ADMIN)
        if not scoring and (admin or not is_loopback(host)):
            cause = ADMIN if admin else f"Listening on {host}"
            raise UsageError(f"{cause} needs a key in {SCORING}, or anyone could call adloom. Make one: {NEW_KEY}")
        if set(scoring) & set(admin):
            raise UsageError(f"A key is in both {SCORING} and {ADMIN}. One that can score must not roll back.")
        if not scoring:
            return cls()
        roles: dict[bytes, Role] = {_digest(key): "scoring" for key in [*scoring, own_key]}
        roles.update({_digest(key): "admin" for key in admin})
        return cls(roles)

    def role_of(self, key: str) -> Role | None:
        return self.roles.get(_digest(key))

    def require_scoring(self, headers: Headers) -> None:
        """Refuse a request under /v1 that has no scoring key or, if no keys are set, that another site has made."""
        if not self.roles:
            if "origin" in headers:
                self.require_own_page(headers)
            return
        role = self.role_of(bearer(headers))
        if role is None:
            raise Refusal(401, f"Send a key of {SCORING}, as the header `Authorization: Bearer KEY`.")
        if role == "admin":
            raise Refusal(403, f"An admin key does not score, so that no ad server holds one. Use one of {SCORING}.")

    def require_own_page(self, headers: Headers) -> None:
        """Refuse a cross-site request. A browser names the page that makes a request, and other clients name none."""
        if site := headers.get("sec-fetch-site"):
            is_same_origin = site in ("same-origin", "none")
        else:
            host = headers.get("host", "")
            is_same_origin = headers.get("origin", host).split("://")[-1] == host
        if not is_same_origin:
            raise Refusal(403, "A page of another site cannot make this request.")
        self.require_own_name(headers)

    def require_own_name(self, headers: Headers) -> None:
        """Refuse DNS rebinding, if no keys are set to stop it.

        Any site can point its own name at 127.0.0.1, and so make a browser count it as the same origin.
        """
        if not self.roles and not is_loopback(_host_name(headers)):
            raise Refusal(403, f"Without {SCORING}, a browser must call this as localhost or 127.0.0.1.")


def bearer(headers: Headers) -> str:
    """Return the key in the Authorization header, or an empty string."""
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _host_name(headers: Headers) -> str:
    try:
        return urlsplit("//" + headers.get("host", "")).hostname or ""
    except ValueError:
        return ""


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
