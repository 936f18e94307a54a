"""An HTTP load generator that is light enough to share two cores with the server. Loopback only, bounded in time.

It uses bare sockets, because asyncio's timers round up to a millisecond, which is more than a request takes.
"""

import itertools
import re
import select
import selectors
import socket
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

MAX_CONNECTIONS = 1500
LAST_ANSWERS_S = 10
_LENGTH = re.compile(rb"(?i)content-length: (\d+)")


@dataclass
class Load:
    """What came of one measurement."""

    seconds: float = 0
    latencies: list[float] = field(default_factory=list)  # of the requests answered with 200
    statuses: Counter[int] = field(default_factory=Counter)  # 0 for a lost connection

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    def milliseconds(self, percentile: float) -> float:
        return float(np.percentile(self.latencies, percentile)) * 1000


class _Client:
    """Keeps one request on each connection, and opens another connection whenever none is idle."""

    def __init__(self, port: int, path: str, bodies: Sequence[bytes]) -> None:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: "
        self.requests = itertools.cycle([f"{head}{len(body)}\r\n\r\n".encode() + body for body in bodies])
        self.port = port
        self.load = Load()
        self.selector = selectors.DefaultSelector()
        self.idle: list[socket.socket] = []
        self.waiting: dict[socket.socket, tuple[float, bytes]] = {}  # since when, and the answer so far
        self.started = time.perf_counter()

    def send(self, since: float) -> None:
        connection = self.idle.pop() if self.idle else self._connect()
        self.waiting[connection] = since, b""
        try:
            connection.sendall(next(self.requests))
        except OSError:
            self._drop(connection)

    def receive(self, seconds: float) -> None:
        if seconds > 0:
            select.select([self.selector], [], [], seconds)  # its timeout, unlike the selector's, is in microseconds
        for key, _ in self.selector.select(0):
            try:
                self._read(key.fileobj)
            except OSError, KeyError:
                self._drop(key.fileobj)

    def finish(self) -> Load:
        deadline = time.perf_counter() + LAST_ANSWERS_S
        while self.waiting and time.perf_counter() < deadline:
            self.receive(0.1)
        self.load.seconds = time.perf_counter() - self.started
        return self.load

    def close(self) -> None:
        for connection in [*self.idle, *self.waiting]:
            self._drop(connection)
        self.selector.close()

    def _connect(self) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.selector.register(connection, selectors.EVENT_READ)
        return connection

    def _read(self, connection: socket.socket) -> None:
        chunk = connection.recv(1 << 16)
        if not chunk:
            raise ConnectionResetError
        since, data = self.waiting[connection]
        head, end_of_head, body = (data + chunk).partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        has_whole_body = len(body) >= int(length[1]) if length else body.endswith(b"0\r\n\r\n")
        if not (end_of_head and has_whole_body):
            self.waiting[connection] = since, data + chunk
            return
        del self.waiting[connection]
        self.idle.append(connection)
        status = int(head[9:12])
        self.load.statuses[status] += 1
        if status == 200:
            self.load.latencies.append(time.perf_counter() - since)
        elif b"connection: close" in head.lower():
            self._drop(connection)

    def _drop(self, connection: socket.socket) -> None:
        if self.waiting.pop(connection, None):
            self.load.statuses[0] += 1
        else:
            self.idle.remove(connection)
        self.selector.unregister(connection)
        connection.close()


def closed_loop(port: int, path: str, bodies: Sequence[bytes], clients: int, seconds: float) -> Load:
    """Each client sends its next request when it has an answer."""
    with closing(_Client(port, path, bodies)) as client:
        while (now := time.perf_counter()) < client.started + seconds:
            for _ in range(clients - len(client.waiting)):
                client.send(now)
            client.receive(0.1)
        return client.finish()


def open_loop(port: int, path: str, bodies: Sequence[bytes], rate: float, seconds: float) -> Load:
    """Requests arrive at random whatever the server does, and each one's time counts from when it was due."""
    offsets = np.sort(np.random.default_rng(0).random(int(rate * seconds))) * seconds
    with closing(_Client(port, path, bodies)) as client:
        due = deque((client.started + offsets).tolist())
        while due and time.perf_counter() < client.started + 2 * seconds:
            has_room = len(client.waiting) < MAX_CONNECTIONS
            if has_room and due[0] <= time.perf_counter():
                client.send(due.popleft())
            if due:
                client.receive(due[0] - time.perf_counter() if has_room else 0.01)
        return client.finish()
