"""Has HAProxy keep stalled requests from the replicas, and refuse what they have no room for.

Ray Serve gives a request a place in a replica as soon as its headers have come, and refuses inside the replica, whose
event loop accepts one connection a turn. While it scores, the excess waits in the kernel's backlog for tens of seconds,
its health checks with it. There are no settings for this, so rules go into the template of HAProxy's configuration.
"""

import json

from ..infra.ray_deadlines import lengthen_serve_constants
from ..infra.ray_internals import edit_haproxy_template, keep_serve_on_loopback

MAX_ONGOING = 64  # requests that one replica works on
MAX_QUEUED = 64  # requests that wait for one replica
MAX_LARGE = MAX_ONGOING // 2  # ongoing requests whose body is too large for HAProxy to wait for
# A client has this long for its headers, and as long again for each part of its body.
PART_S = 10
PART_BYTES = 1 << 20
TOO_SLOW = f"The request stalled. Send its headers, and then each MiB of its body, within {PART_S} seconds."
_BUFFER_BYTES = PART_BYTES + (64 << 10)  # with room for the headers
_CHECK_S = 10
_OVERLOADED = "Overloaded. Try again, or raise serving.replicas."


def _json_error(status: int, message: str) -> str:
    return f"status {status} content-type application/json string '{json.dumps({'error': message})}'"


def _for_all_replicas(requests: int) -> str:
    """Write the template's expression for a limit that grows with the number of replicas."""
    return f"{{{{ {requests} * ([backend.servers|length, 1]|max) }}}}"


_GLOBAL_RULES = [
    f"tune.bufsize {_BUFFER_BYTES}",
    # By default HAProxy keeps no buffer of this size for reuse, and would map new memory for every request.
    f"tune.memory.hot-size {256 * _BUFFER_BYTES}",
]
# A request waits here, where it takes no replica's place, until its body or the first part of it has come.
_FRONTEND_RULES = [
    f"timeout http-request {PART_S}s",
    "option http-ignore-probes",  # a connection that has sent nothing is closed without an answer
    f"http-error {_json_error(408, TOO_SLOW)}",
    f"http-request wait-for-body time {PART_S}s at-least {PART_BYTES}",
]
_SHED = f"http-request return {_json_error(503, _OVERLOADED)} hdr Retry-After 1"
_BACKEND_RULES = [
    f"{_SHED} if {{ be_conn gt {_for_all_replicas(MAX_ONGOING + MAX_QUEUED)} }}",
    # A large request may yet stall inside a replica, so those are counted apart and get only some of the places.
    "stick-table type integer size 1 store conn_cur",
    f"http-request track-sc0 int(0) if {{ req.body_len ge {PART_BYTES} }}",
    f"{_SHED} if {{ sc0_conn_cur gt {_for_all_replicas(MAX_LARGE)} }}",
    # Without this, a replica that is slow to answer two health checks counts as down. Connecting keeps its short limit.
    f"timeout check {_CHECK_S}s",
]


def on_a_cluster() -> None:
    """Prepare one of Serve's processes. Ray calls this first in each of them."""
    frontend = "frontend http_frontend\n"
    backend = "    http-reuse always\n"
    edit_haproxy_template(
        {
            "tune.bufsize {{ config.bufsize }}": "\n    ".join(_GLOBAL_RULES),
            frontend: frontend + _as_lines(_FRONTEND_RULES),
            backend: backend + _as_lines(_BACKEND_RULES),
        }
    )
    lengthen_serve_constants()


def on_loopback() -> None:
    """Prepare one of Serve's processes in adloom's own Ray, which no other machine may reach."""
    keep_serve_on_loopback()
    on_a_cluster()


def _as_lines(rules: list[str]) -> str:
    return "".join(f"    {rule}\n" for rule in rules)
