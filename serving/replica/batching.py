"""Scores the requests that arrive in one turn of the event loop together. None waits for another to come."""

import asyncio

import numpy as np

from .scorer import Columns, Scorer


class Batcher:
    def __init__(self) -> None:
        self._waiting: dict[Scorer, list[tuple[Columns, int, asyncio.Future[np.ndarray]]]] = {}

    def score(self, scorer: Scorer, columns: Columns, rows: int) -> asyncio.Future[np.ndarray]:
        loop = asyncio.get_running_loop()
        if scorer not in self._waiting:
            loop.call_soon(self._flush, scorer)
        future = loop.create_future()
        self._waiting.setdefault(scorer, []).append((columns, rows, future))
        return future

    def _flush(self, scorer: Scorer) -> None:
        waiting = [entry for entry in self._waiting.pop(scorer) if not entry[2].done()]  # drop those who left
        try:
            results = scorer.score([(columns, rows) for columns, rows, _ in waiting]) if waiting else []
        except Exception as error:
            for *_, future in waiting:
                future.set_exception(error)
            return
        for (*_, future), scores in zip(waiting, results, strict=True):
            future.set_result(scores)
