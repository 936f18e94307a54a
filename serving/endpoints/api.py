"""The endpoints under /v1, as one callable from request to response. A router would cost more than scoring."""

import asyncio
import time
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from ...infra.settings import suggest
from ..access import Access
from ..replica.batching import Batcher
from ..replica.scorer import Scorer
from ..replica.versions import Routes, Versions
from ..requests import REPLAY_HEADER, LookupRequest, PredictRequest, Refusal, as_key, as_sent, check_size, decode
from ..shedding import MAX_ONGOING
from ..transport import body_of, error_response, json_response, status_of
from .feedback import FeedbackRequest, take_feedback
from .prediction import Prediction, champion_of

_predict_request = msgspec.json.Decoder(PredictRequest)
_lookup_request = msgspec.json.Decoder(LookupRequest)
_feedback_request = msgspec.json.Decoder(FeedbackRequest)
_MOST_FEEDBACK_AT_ONCE = 8  # so that a slow registry cannot fill the places of predict requests


class Api:
    def __init__(self, versions: Versions, access: Access) -> None:
        self.versions, self._access, self._in_hand = versions, access, 0
        self._batcher, self._feedback = Batcher(), asyncio.Semaphore(_MOST_FEEDBACK_AT_ONCE)

    async def __call__(self, request: Request) -> Response:
        try:
            self._access.require_scoring(request.headers)
            return json_response(await self._route(request))
        except Exception as error:
            return error_response(error)

    async def _route(self, request: Request) -> Any:
        match request.method, *request.scope["path"].strip("/").split("/"):
            case "POST", "v1", "models", model, "predict":
                return await self._predict(model, request)
            case "POST", "v1", "models", model, "feedback":
                return await self._take_feedback(model, decode(await body_of(request), _feedback_request))
            case "POST", "v1", "features", view:
                return self._look_up(view, decode(await body_of(request), _lookup_request))
            case "GET", "v1", "models", model:
                return _describe(champion_of(model, self._routes(model)))
            case "GET", "v1", "models":
                champions = {name: r.champion.version.number for name, r in self.versions.routes.items() if r.champion}
                return {"models": champions, "views": list(self.versions.views)}
            case (_, "v1", "models", _, "predict" | "feedback") | (_, "v1", "features", _):
                raise Refusal(405, "Use POST, with a JSON body.", {"Allow": "POST"})
            case (_, "v1", "models") | (_, "v1", "models", _):
                raise Refusal(405, "Use GET. Scores are at POST /v1/models/MODEL/predict.", {"Allow": "GET"})
        raise Refusal(404, "No such endpoint. Scores are at POST /v1/models/MODEL/predict.")

    async def _predict(self, model: str, http: Request) -> dict[str, Any]:
        routes, live = self._routes(model), REPLAY_HEADER not in http.headers
        self._in_hand += 1
        try:
            body, started = await body_of(http), time.perf_counter()
            if routes.champion and self._in_hand > MAX_ONGOING // 2:
                routes.champion.tally.saturated += 1
            await self._batcher.take_turn(len(body))
            pinned = http.query_params.get("version") if http.scope["query_string"] else None
            prediction = Prediction(self.versions, self._batcher, model, routes, live)
            return await prediction.answer(decode(body, _predict_request), pinned, started)
        except Exception as error:
            if live and routes.champion:
                routes.champion.tally.refused(status_of(error))
            raise
        finally:
            self._in_hand -= 1

    async def _take_feedback(self, model: str, request: FeedbackRequest) -> dict[str, int]:
        task = champion_of(model, self._routes(model)).task
        if self._feedback.locked():
            raise Refusal(503, "Too much feedback at once. Send more labels in each request.")
        async with self._feedback:
            return await asyncio.to_thread(take_feedback, self.versions.registry, model, task, request)

    def _look_up(self, name: str, request: LookupRequest) -> dict[str, Any]:
        view = self.versions.views.get(name)
        if view is None:
            raise Refusal(404, f'No view "{name[:80]}" is materialized. {suggest(name[:80], self.versions.views)}')
        check_size(len(request.keys))
        keys = [key if isinstance(key, list) else [key] for key in request.keys]
        for index, key in enumerate(keys):
            if len(key) != len(view.entity):
                raise Refusal(422, f"keys[{index}] must hold a value for each of: {', '.join(view.entity)}.")
        rows = self.versions.lookups.of(name, view)([[as_key(part) for part in key] for key in keys])
        return {"rows": [row and dict(zip(view.names, map(as_sent, row), strict=True)) for row in rows]}

    def _routes(self, model: str) -> Routes:
        if model not in self.versions.routes:
            raise Refusal(404, f'No model "{model[:80]}". {suggest(model[:80], self.versions.routes)}')
        return self.versions.routes[model]


def _describe(scorer: Scorer) -> dict[str, Any]:
    version, recipe = scorer.version, scorer.bundle.manifest.recipe
    required = set(recipe.required)
    derivation = recipe.derivation.making(list(recipe.inputs))
    return {
        "model": version.model,
        "version": version.number,
        "task": scorer.task,
        "created_at": version.created_at,
        "inputs": {name: {"kind": kind, "required": name in required} for name, kind in recipe.kinds.items()},
        "derived": {name: formula.sql for name, formula in derivation.formulas.items()},
        "renamed": derivation.rename,
        "features": {name: view.names for name, view in recipe.views.items()},
        "metrics": version.metrics,
    } | ({"segments": scorer.labels} if scorer.task == "segments" else {})
