"""Keeps a port for a server that starts later, so that no other program can take it in between."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

LOOPBACK = "127.0.0.1"
ANY_PORT = 0


@contextmanager
def reserved_port(host: str, port: int = ANY_PORT) -> Iterator[int]:
    """Hold a port until the block ends, and give its number. Raises `OSError` if it is in use or reserved.

    The port is bound with SO_REUSEPORT, and nothing listens on it yet. Linux then gives it to no outgoing connection,
    and to no server but one of the same user that sets SO_REUSEPORT too, as adloom's own do.
    """
    if port != ANY_PORT:
        socket.create_server((host, port)).close()  # without SO_REUSEPORT, so that another adloom is noticed
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        # SO_REUSEADDR gets past the closed connections of an earlier server. Left on, it would let any server in.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((host, port))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
        number = holder.getsockname()[1]
        if sys.platform != "linux":
            holder.close()  # other systems may route connections to the socket that does not listen
        yield number


def listen_on_reserved(host: str, port: int) -> socket.socket:
    """Open a listening socket on a port that `reserved_port` holds, in this process or another."""
    return socket.create_server((host, port), reuse_port=True)
