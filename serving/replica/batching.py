"""Scores the requests that arrive in one turn of the event loop together. None waits for another to come."""

import asyncio

import numpy as np

from ...features.encoding.requests import ReadRequest
from ...features.requests.reader import Columns
from .scorer import Scorer

TURN_BYTES = 64 << 10  # of bodies: a few milliseconds of work

_Waiting = tuple[ReadRequest, asyncio.Future[np.ndarray]]  # a request, and where its scores go


class Batcher:
    def __init__(self) -> None:
        self._waiting: dict[tuple[Scorer, bool], list[_Waiting]] = {}  # by version, and by whether they are live
        self._turn_bytes = 0

    async def take_turn(self, body_bytes: int) -> None:
        """Wait for a turn of the loop that has room for this request.

        Turns must stay short, because the loop accepts connections and answers health checks only between them.
        """
        while self._turn_bytes >= TURN_BYTES:
            await asyncio.sleep(0)
        if not self._turn_bytes:
            asyncio.get_running_loop().call_soon(self._end_turn)
        self._turn_bytes += body_bytes

    def score(self, scorer: Scorer, columns: Columns, rows: int, live: bool) -> asyncio.Future[np.ndarray]:
        """Add a request to this turn's batch. The result is its probabilities, as (rows, labels)."""
        loop = asyncio.get_running_loop()
        if (scorer, live) not in self._waiting:
            self._waiting[scorer, live] = []
            loop.call_soon(self._score_batch, scorer, live)
        future = loop.create_future()
        self._waiting[scorer, live].append(((columns, rows), future))
        return future

    def _end_turn(self) -> None:
        self._turn_bytes = 0

    def _score_batch(self, scorer: Scorer, live: bool) -> None:
        # The future of a client that has left is cancelled, and so done.
        waiting = [(request, future) for request, future in self._waiting.pop((scorer, live)) if not future.done()]
        if not waiting:
            return
        try:
            results = scorer.score([request for request, _ in waiting], live)
        except Exception as error:
            for _, future in waiting:
                future.set_exception(error)
            return
        for (_, future), scores in zip(waiting, results, strict=True):
            future.set_result(scores)
