"""One predict request: which version answers it, and what is counted and logged of it."""

import random
import time
import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...features.inputs.categorical import as_key
from ...infra.errors import StoreUnreachable
from ..replica.batching import Batcher
from ..replica.scorer import Scorer
from ..replica.trial import finite
from ..replica.versions import Routes, Versions
from ..requests import PredictRequest, Refusal, check_size
from .answers import task_answer


class _Scored(NamedTuple):
    scorer: Scorer  # of the version that answered
    scores: np.ndarray  # (rows, labels)
    unreachable_views: list[str]  # whose features the scores had to do without


@dataclass(slots=True)
class PredictCall:
    """The handling of one request to `POST /v1/models/MODEL/predict`."""

    versions: Versions
    batcher: Batcher
    model: str
    routes: Routes
    live: bool  # False for a rollout's replay, and for a try from the dashboard

    async def answer(self, request: PredictRequest, pinned_version: str | None, started: float) -> dict[str, Any]:
        """Score the request, count it, and give the answer's body. `started` is by `time.perf_counter`."""
        if pinned_version is None:
            scorer, scores, unreachable_views = await self._score_as_routed(request)
        else:
            scorer, scores, unreachable_views = await self._score(self._loaded(pinned_version), request)
        content = task_answer(scorer, request, scores)
        if unreachable_views:
            content["without_features"] = unreachable_views

        monitor = self.versions.plan.of(self.model).monitor if self.live else None
        request_id = self.versions.recorder.request_id(scorer.version, scores, monitor)
        if self.live:
            if unreachable_views:
                scorer.tally.without_features += 1
            scorer.tally.answered(len(request.rows), time.perf_counter() - started)
        return {"model": self.model, "version": scorer.version.number, "request_id": request_id, **content}

    def _loaded(self, version: str) -> Scorer:
        for number, scorer in self.routes.loaded.items():
            if str(number) == version:
                return scorer
        raise Refusal(404, f'That version of "{self.model}" is not loaded. Loaded: {sorted(self.routes.loaded)}.')

    async def _score_as_routed(self, request: PredictRequest) -> _Scored:
        """Score with the champion or, during a rollout, with the challenger if the request is in the canary's share.

        The champion answers whatever a canary cannot, so that a bad challenger fails no request.
        """
        champion = champion_of(self.model, self.routes)
        if self.live:
            self.versions.last_live[self.model] = time.time()
        trial = self.routes.trial
        rollout = self.routes.rollout
        if not trial or not rollout or not request.rows:
            return await self._score(champion, request)

        replayed = not self.live
        is_shadow = not rollout.share
        failure = None
        if not is_shadow and (replayed or _percentile(trial.challenger, request) < rollout.share):
            try:
                scored = await self._score(trial.challenger, request)
            except Exception as error:
                failure = error
            else:
                # Scores without features show nothing of the challenger but that its views cannot be read.
                views = scored.unreachable_views
                trial.count(replayed, StoreUnreachable(f'View "{views[0]}" did not answer.') if views else None)
                trial.sample(request, replayed, counts=False)
                return scored

        scored = await self._score(champion, request)  # raises for a request that is bad for both, which is not counted
        if failure:
            trial.count(replayed, failure)
        elif is_shadow:
            trial.sample(request, replayed, counts=True)
        return scored

    async def _score(self, scorer: Scorer, request: PredictRequest) -> _Scored:
        check_size(len(request.rows), len(scorer.labels))
        if not request.rows:
            return _Scored(scorer, np.zeros((0, len(scorer.labels)), np.float32), [])
        may_lack_features = self.versions.plan.of(self.model).without_features == "score"
        unreachable_views = [] if may_lack_features else None
        columns = scorer.read(request, self.live, unreachable_views, as_raw_rows=self.live)
        scores = await self.batcher.score(scorer, columns, len(request.rows), self.live)
        return _Scored(scorer, finite(scores), unreachable_views or [])


def champion_of(model: str, routes: Routes) -> Scorer:
    """Give the model's champion, or refuse the request if none is loaded."""
    if routes.champion is None:
        raise Refusal(503, f'Model "{model}" has no champion loaded. See `adloom status {model}`.')
    return routes.champion


def _percentile(challenger: Scorer, request: PredictRequest) -> float:
    """Place a request from 0 to 100: fixed for an entity throughout one rollout, and at random without one."""
    for name in challenger.entity_names:
        value = request.context.get(name, request.rows[0].get(name))
        if isinstance(value, str | int | float):
            checksum = zlib.crc32(f"{as_key(value)}/{challenger.version.number}".encode())
            return checksum % 10_000 / 100
    return random.random() * 100
