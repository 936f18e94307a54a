"""Scores the requests that arrive in one turn of the event loop together. None waits for another to come."""

import asyncio

import numpy as np

from .scorer import Columns, Scorer

TURN_BYTES = 64 << 10  # of bodies: a few milliseconds of work


class Batcher:
    def __init__(self) -> None:
        self._waiting: dict[tuple[Scorer, bool], list[tuple[Columns, int, asyncio.Future[np.ndarray]]]] = {}
        self._turn_bytes = 0

    async def take_turn(self, size: int) -> None:
        """Keeps turns of the loop short. It accepts connections and answers health checks only between them."""
        while self._turn_bytes >= TURN_BYTES:
            await asyncio.sleep(0)
        if not self._turn_bytes:
            asyncio.get_running_loop().call_soon(setattr, self, "_turn_bytes", 0)
        self._turn_bytes += size

    def score(self, scorer: Scorer, columns: Columns, rows: int, live: bool) -> asyncio.Future[np.ndarray]:
        loop = asyncio.get_running_loop()
        if (scorer, live) not in self._waiting:
            loop.call_soon(self._flush, scorer, live)
        future = loop.create_future()
        self._waiting.setdefault((scorer, live), []).append((columns, rows, future))
        return future

    def _flush(self, scorer: Scorer, live: bool) -> None:
        waiting = [entry for entry in self._waiting.pop((scorer, live)) if not entry[2].done()]  # drop those who left
        try:
            results = scorer.score([(columns, rows) for columns, rows, _ in waiting], live) if waiting else []
        except Exception as error:
            for *_, future in waiting:
                future.set_exception(error)
            return
        for (*_, future), scores in zip(waiting, results, strict=True):
            future.set_result(scores)
