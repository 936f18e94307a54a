"""Has HAProxy refuse what the replicas have no room for.

Ray Serve refuses inside the replica, whose event loop accepts one connection a turn. While it scores, the excess waits
in the kernel's backlog for tens of seconds, its health checks with it. There is no setting for this, so a rule goes
into the template of HAProxy's configuration.
"""

from ..infra.ray_node import keep_to_loopback

MAX_ONGOING, MAX_QUEUED = 64, 64  # requests in one replica
_BEFORE = "    http-reuse always\n"
_RULE = (
    "    http-request return status 503 content-type application/json hdr Retry-After 1"
    """ string '{"error": "Overloaded. Try again, or raise serving.replicas."}'"""
    f" if {{ be_conn gt {{{{ {MAX_ONGOING + MAX_QUEUED} * ([backend.servers|length, 1]|max) }}}} }}\n"
)


def on_a_cluster() -> None:
    """Runs first in each of Serve's processes."""
    from ray.serve._private import haproxy

    template = haproxy.HAPROXY_CONFIG_TEMPLATE
    assert _BEFORE in template
    haproxy.HAPROXY_CONFIG_TEMPLATE = template.replace(_BEFORE, _RULE + _BEFORE, 1)


def on_loopback() -> None:
    keep_to_loopback()
    on_a_cluster()
