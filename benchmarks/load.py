"""An HTTP load generator that is light enough to share two cores with the server. Loopback only, bounded in time."""

import asyncio
import itertools
import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

MAX_CONNECTIONS = 512


@dataclass
class Load:
    seconds: float = 0
    latencies: list[float] = field(default_factory=list)  # of the requests answered with 200
    statuses: Counter[int] = field(default_factory=Counter)

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    def milliseconds(self, percentile: float) -> float:
        return float(np.percentile(self.latencies, percentile)) * 1000


class _Client:
    def __init__(self, port: int, path: str, bodies: Sequence[bytes]) -> None:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: "
        self.requests = itertools.cycle([f"{head}{len(body)}\r\n\r\n".encode() + body for body in bodies])
        self.port, self.idle, self.load = port, [], Load()
        self.slots = asyncio.Semaphore(MAX_CONNECTIONS)

    async def send(self, since: float) -> None:
        async with self.slots:
            reader, writer = self.idle.pop() if self.idle else await asyncio.open_connection("127.0.0.1", self.port)
            try:
                writer.write(next(self.requests))
                head = await reader.readuntil(b"\r\n\r\n")
                if length := re.search(rb"(?i)content-length: (\d+)", head):
                    await reader.readexactly(int(length[1]))
                else:
                    await reader.readuntil(b"0\r\n\r\n")
            except (OSError, asyncio.IncompleteReadError):
                self.load.statuses[0] += 1
                return
            self.idle.append((reader, writer))
        self.load.statuses[status := int(head[9:12])] += 1
        if status == 200:
            self.load.latencies.append(time.perf_counter() - since)

    def finish(self, started: float) -> Load:
        self.load.seconds = time.perf_counter() - started
        for _, writer in self.idle:
            writer.close()
        return self.load


def closed_loop(port: int, path: str, bodies: Sequence[bytes], clients: int, seconds: float) -> Load:
    """Each client sends its next request when it has an answer."""

    async def run() -> Load:
        client, started = _Client(port, path, bodies), time.perf_counter()

        async def keep_asking() -> None:
            while (now := time.perf_counter()) < started + seconds:
                await client.send(now)

        await asyncio.gather(*(keep_asking() for _ in range(clients)))
        return client.finish(started)

    return asyncio.run(run())


def open_loop(port: int, path: str, bodies: Sequence[bytes], rate: float, seconds: float) -> Load:
    """Requests arrive at random whatever the server does, and each one's time counts from when it was due."""

    async def run() -> Load:
        client, started = _Client(port, path, bodies), time.perf_counter()
        async with asyncio.TaskGroup() as group:
            for due in started + np.sort(np.random.default_rng(0).random(int(rate * seconds))) * seconds:
                await asyncio.sleep(max(0, due - time.perf_counter()))
                group.create_task(client.send(due))
        return client.finish(started)

    return asyncio.run(run())
