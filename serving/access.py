"""Who may call what: API keys, and the rules that keep pages of other sites out."""

import hashlib
import ipaddress
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from ..infra.errors import UsageError
from .keys import ADMIN, NEW_KEY, SCORING, keys_in
from .requests import Refusal

Role = Literal["scoring", "admin"]


@dataclass(frozen=True)
class Access:
    """With no keys, anyone on this machine may do anything."""

    roles: dict[bytes, Role] = field(default_factory=dict, repr=False)  # by digest, so timing tells nothing of a key

    @classmethod
    def from_environment(cls, own_key: str, host: str = "127.0.0.1") -> Access:
        """`own_key` is the scoring key of rollouts and of the dashboard."""
        scoring, admin = keys_in(SCORING), keys_in(ADMIN)
        if not scoring and (admin or not is_loopback(host)):
            cause = ADMIN if admin else f"Listening on {host}"
            raise UsageError(f"{cause} needs a key in {SCORING}, or anyone could call adloom. Make one: {NEW_KEY}")
        if set(scoring) & set(admin):
            raise UsageError(f"A key is in both {SCORING} and {ADMIN}. One that can score must not roll back.")
        roles: list[tuple[list[str], Role]] = [([*scoring, own_key] if scoring else [], "scoring"), (admin, "admin")]
        return cls({_digest(key): role for keys, role in roles for key in keys})

    def role_of(self, key: str) -> Role | None:
        return self.roles.get(_digest(key))

    def require_scoring(self, headers: Headers) -> None:
        if not self.roles:
            if "origin" in headers:
                self.require_own_page(headers)
        elif (role := self.role_of(bearer(headers))) is None:
            raise Refusal(401, f"Send a key of {SCORING}, as the header `Authorization: Bearer KEY`.")
        elif role == "admin":
            raise Refusal(403, f"An admin key does not score, so that no ad server holds one. Use one of {SCORING}.")

    def require_own_page(self, headers: Headers) -> None:
        """A browser names the page that makes a request. Other clients name none."""
        host, site = headers.get("host", ""), headers.get("sec-fetch-site")
        same = site in ("same-origin", "none") if site else headers.get("origin", host).split("://")[-1] == host
        if not same:
            raise Refusal(403, "A page of another site cannot make this request.")
        self.require_own_name(headers)

    def require_own_name(self, headers: Headers) -> None:
        """Any site can point its own name at 127.0.0.1, and so make a browser count it as the same origin."""
        try:
            own = self.roles or is_loopback(urlsplit("//" + headers.get("host", "")).hostname or "")
        except ValueError:
            own = False
        if not own:
            raise Refusal(403, f"Without {SCORING}, a browser must call this as localhost or 127.0.0.1.")


def bearer(headers: Headers) -> str:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
