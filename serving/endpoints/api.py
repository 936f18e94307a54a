"""The endpoints under /v1, as one callable from request to response. A router would cost more than scoring."""

import asyncio
import time
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from ...features.inputs.categorical import as_key
from ...features.requests.rows import as_sent
from ...infra.settings import suggest
from ..access import Access
from ..replica.batching import Batcher
from ..replica.versions import Routes, Versions
from ..requests import REPLAY_HEADER, LookupRequest, PredictRequest, Refusal, check_size, decode
from ..shedding import MAX_ONGOING
from ..transport import body_of, error_response, json_response, status_of
from .description import describe
from .feedback import FeedbackRequest, take_feedback
from .predict import PredictCall, champion_of

_predict_request = msgspec.json.Decoder(PredictRequest)
_lookup_request = msgspec.json.Decoder(LookupRequest)
_feedback_request = msgspec.json.Decoder(FeedbackRequest)
_MOST_FEEDBACK_AT_ONCE = 8  # so that a slow registry cannot fill the places of predict requests


class Api:
    """Answers the requests that reach one replica."""

    def __init__(self, versions: Versions, access: Access) -> None:
        self.versions = versions
        self._access = access
        self._batcher = Batcher()
        self._ongoing_predictions = 0
        self._feedback_slots = asyncio.Semaphore(_MOST_FEEDBACK_AT_ONCE)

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
                return describe(champion_of(model, self._routes(model)))
            case "GET", "v1", "models":
                return self._list_models()
            case (_, "v1", "models", _, "predict" | "feedback") | (_, "v1", "features", _):
                raise Refusal(405, "Use POST, with a JSON body.", {"Allow": "POST"})
            case (_, "v1", "models") | (_, "v1", "models", _):
                raise Refusal(405, "Use GET. Scores are at POST /v1/models/MODEL/predict.", {"Allow": "GET"})
        raise Refusal(404, "No such endpoint. Scores are at POST /v1/models/MODEL/predict.")

    async def _predict(self, model: str, http: Request) -> dict[str, Any]:
        routes = self._routes(model)
        live = REPLAY_HEADER not in http.headers
        self._ongoing_predictions += 1
        try:
            body = await body_of(http)
            started = time.perf_counter()  # only now, so that a slow upload does not count as latency
            if routes.champion and self._ongoing_predictions > MAX_ONGOING // 2:
                routes.champion.tally.saturated += 1
            await self._batcher.take_turn(len(body))
            # Most requests have no query string, and parsing an empty one takes time too.
            pinned_version = http.query_params.get("version") if http.scope["query_string"] else None
            call = PredictCall(self.versions, self._batcher, model, routes, live)
            return await call.answer(decode(body, _predict_request), pinned_version, started)
        except Exception as error:
            if live and routes.champion:
                routes.champion.tally.refused(status_of(error))
            raise
        finally:
            self._ongoing_predictions -= 1

    async def _take_feedback(self, model: str, request: FeedbackRequest) -> dict[str, int]:
        label_kind = champion_of(model, self._routes(model)).task.label_kind
        if self._feedback_slots.locked():
            raise Refusal(503, "Too much feedback at once. Send more labels in each request.")
        async with self._feedback_slots:
            return await asyncio.to_thread(take_feedback, self.versions.registry, model, label_kind, request)

    def _look_up(self, name: str, request: LookupRequest) -> dict[str, Any]:
        view = self.versions.views.get(name)
        if view is None:
            raise Refusal(404, f'No view "{name[:80]}" is materialized. {suggest(name[:80], self.versions.views)}')
        check_size(len(request.keys))
        keys = [key if isinstance(key, list) else [key] for key in request.keys]
        for index, key in enumerate(keys):
            if len(key) != len(view.entity):
                raise Refusal(422, f"keys[{index}] must hold a value for each of: {', '.join(view.entity)}.")
        look_up = self.versions.lookups.of(name, view)
        rows = look_up([[as_key(part) for part in key] for key in keys])
        features = view.names
        return {"rows": [dict(zip(features, map(as_sent, row), strict=True)) if row else None for row in rows]}

    def _list_models(self) -> dict[str, Any]:
        champions = {
            name: routes.champion.version.number for name, routes in self.versions.routes.items() if routes.champion
        }
        return {"models": champions, "views": list(self.versions.views)}

    def _routes(self, model: str) -> Routes:
        if model not in self.versions.routes:
            raise Refusal(404, f'No model "{model[:80]}". {suggest(model[:80], self.versions.routes)}')
        return self.versions.routes[model]
