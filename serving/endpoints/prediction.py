"""One predict request: which version answers it, and what is counted and logged of it."""

import random
import time
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...infra.errors import StoreUnreachable
from ..replica.batching import Batcher
from ..replica.scorer import Scorer
from ..replica.trial import finite
from ..replica.versions import Routes, Versions
from ..requests import PredictRequest, Refusal, as_key, check_size
from .answers import answer


@dataclass(slots=True)
class Prediction:
    versions: Versions
    batcher: Batcher
    model: str
    routes: Routes
    live: bool  # not a rollout's replay, nor a try from the dashboard

    async def answer(self, request: PredictRequest, pinned: str | None, started: float) -> dict[str, Any]:
        if pinned is None:
            scorer, scores, lacking = await self._routed(request)
        elif scorer := next((s for number, s in self.routes.loaded.items() if str(number) == pinned), None):
            scores, lacking = await self._score(scorer, request)
        else:
            raise Refusal(404, f'That version of "{self.model}" is not loaded. Loaded: {sorted(self.routes.loaded)}.')
        content, version = answer(scorer, request, scores), scorer.version
        monitor = self.versions.plan.of(self.model).monitor if self.live else None
        request_id = self.versions.recorder.request_id(version, scores, monitor)
        if lacking:
            content["without_features"] = lacking
        if self.live:
            scorer.tally.without_features += bool(lacking)
            scorer.tally.answered(len(request.rows), time.perf_counter() - started)
        return {"model": self.model, "version": version.number, "request_id": request_id, **content}

    async def _routed(self, request: PredictRequest) -> tuple[Scorer, np.ndarray, list[str]]:
        """The champion answers whatever a canary cannot, so that a bad challenger fails no request."""
        routes, replayed = self.routes, not self.live
        champion, trial, failure = champion_of(self.model, routes), routes.trial, None
        if self.live:
            self.versions.last_live[self.model] = time.time()
        if not trial or not routes.rollout or not request.rows:
            return champion, *await self._score(champion, request)
        share = routes.rollout.share
        if share and (replayed or _position(trial.challenger, request) < share):
            try:
                scores, lacking = await self._score(trial.challenger, request)
            except Exception as error:
                failure = error
            else:
                # Scores without features show nothing of the challenger but that its views cannot be read.
                trial.count(replayed, StoreUnreachable(f'View "{lacking[0]}" did not answer.') if lacking else None)
                trial.sample(request, replayed, counts=False)
                return trial.challenger, scores, lacking
        scores, lacking = await self._score(champion, request)  # a request that is bad for both counts against neither
        if failure:
            trial.count(replayed, failure)
        elif not share:
            trial.sample(request, replayed, counts=True)
        return champion, scores, lacking

    async def _score(self, scorer: Scorer, request: PredictRequest) -> tuple[np.ndarray, list[str]]:
        """The scores, and the views that they had to do without."""
        check_size(len(request.rows), len(scorer.labels))
        if not request.rows:
            return np.zeros((0, len(scorer.labels)), np.float32), []
        lacking = [] if self.versions.plan.of(self.model).without_features == "score" else None
        columns = scorer.read(request, self.live, lacking, as_raw_rows=self.live)
        return finite(await self.batcher.score(scorer, columns, len(request.rows), self.live)), lacking or []


def champion_of(model: str, routes: Routes) -> Scorer:
    if routes.champion is None:
        raise Refusal(503, f'Model "{model}" has no champion loaded. See `adloom status {model}`.')
    return routes.champion


def _position(challenger: Scorer, request: PredictRequest) -> float:
    """Where a request falls from 0 to 100: fixed for an entity throughout one rollout, and random without one."""
    for name in challenger.sticky:
        value = request.context.get(name, request.rows[0].get(name))
        if isinstance(value, str | int | float):
            return zlib.crc32(f"{as_key(value)}/{challenger.version.number}".encode()) % 10_000 / 100
    return random.random() * 100
