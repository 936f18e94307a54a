"""The HTTP endpoints, as one callable from request to response. A framework's router would cost more than scoring."""

import asyncio
import random
import time
import zlib
from typing import Any

import msgspec
import numpy as np
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ...infra.errors import StoreUnreachable
from ...infra.settings import suggest
from ..monitoring.prometheus import exposition
from ..replica.batching import Batcher
from ..replica.scorer import Scorer
from ..replica.trial import finite
from ..replica.versions import Routes, Versions
from ..requests import (
    MAX_BODY_BYTES,
    REPLAY_HEADER,
    LookupRequest,
    PredictRequest,
    Refusal,
    as_key,
    as_sent,
    check_size,
    decode,
)
from .answers import answer

_predict_request = msgspec.json.Decoder(PredictRequest)
_lookup_request = msgspec.json.Decoder(LookupRequest)


class Api:
    def __init__(self, versions: Versions) -> None:
        self.versions = versions
        self._batcher = Batcher()

    async def __call__(self, request: Request) -> Response:
        try:
            content = await self._route(request)
            return content if isinstance(content, Response) else _json(content)
        except Refusal as refusal:
            return _json({"error": str(refusal)}, refusal.status)
        except StoreUnreachable as error:
            return _json({"error": str(error)}, 503)

    async def _route(self, request: Request) -> Any:
        match request.method, *request.scope["path"].strip("/").split("/"):
            case "POST", "v1", "models", model, "predict":
                return await self._predict(model, request)
            case "POST", "v1", "features", view:
                return self._look_up(view, decode(await _body(request), _lookup_request))
            case "GET", "v1", "models", model:
                return _describe(self._champion(model, self._routes(model)))
            case "GET", "metrics":
                return Response(await asyncio.to_thread(exposition, self.versions.registry), media_type="text/plain")
            case "GET", "healthz":
                return {"status": "alive"}
            case "GET", "readyz":
                if not self._champions():
                    raise Refusal(503, "No model is loaded yet. Ship one with `adloom run`.")
                return {"status": "ready", "models": self._champions()}
            case ("GET", "") | ("GET", "v1", "models"):
                return {"models": self._champions(), "views": list(self.versions.views)}
            case (_, "v1", "models", _, "predict") | (_, "v1", "features", _):
                raise Refusal(405, "Use POST, with a JSON body.")
        raise Refusal(404, "No such endpoint. Scores are at POST /v1/models/MODEL/predict.")

    async def _predict(self, model: str, http: Request) -> dict[str, Any]:
        routes = self._routes(model)
        request = decode(await _body(http), _predict_request)
        if http.scope["query_string"] and (pinned := http.query_params.get("version")):
            scorer = next((s for number, s in routes.loaded.items() if str(number) == pinned), None)
            if scorer is None:
                raise Refusal(404, f'That version of "{model}" is not loaded. Loaded: {sorted(routes.loaded)}.')
            scores = await self._score(scorer, request)
        else:
            scorer, scores = await self._score_live(model, routes, request, REPLAY_HEADER in http.headers)
        header = {"model": model, "version": scorer.version.number, "request_id": f"{random.getrandbits(128):032x}"}
        return header | answer(scorer, request, scores)

    async def _score_live(
        self, model: str, routes: Routes, request: PredictRequest, replayed: bool
    ) -> tuple[Scorer, np.ndarray]:
        """The champion answers whatever a canary cannot, so that a bad challenger fails no request."""
        champion, trial, failure = self._champion(model, routes), routes.trial, None
        if not replayed:
            self.versions.last_live[model] = time.time()
        if not trial or not routes.rollout or not request.rows:
            return champion, await self._score(champion, request)
        share = routes.rollout.share
        if share and (replayed or _position(trial.challenger, request) < share):
            try:
                scores = await self._score(trial.challenger, request)
            except Exception as error:
                failure = error
            else:
                trial.count(replayed)
                trial.sample(request, replayed, counts=False)
                return trial.challenger, scores
        scores = await self._score(champion, request)  # a request that is bad for both counts against neither
        if failure:
            trial.count(replayed, failure)
        elif not share:
            trial.sample(request, replayed, counts=True)
        return champion, scores

    async def _score(self, scorer: Scorer, request: PredictRequest) -> np.ndarray:
        check_size(len(request.rows), len(scorer.labels))
        if not request.rows:
            return np.zeros((0, len(scorer.labels)), np.float32)
        return finite(await self._batcher.score(scorer, scorer.read(request), len(request.rows)))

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

    def _champion(self, model: str, routes: Routes) -> Scorer:
        if routes.champion is None:
            raise Refusal(503, f'Model "{model}" has no champion loaded. See `adloom status {model}`.')
        return routes.champion

    def _champions(self) -> dict[str, int]:
        return {
            name: routes.champion.version.number for name, routes in self.versions.routes.items() if routes.champion
        }


def _position(challenger: Scorer, request: PredictRequest) -> float:
    """Where a request falls from 0 to 100: fixed for an entity throughout one rollout, and random without one."""
    for name in challenger.sticky:
        value = request.context.get(name, request.rows[0].get(name))
        if isinstance(value, str | int | float):
            return zlib.crc32(f"{as_key(value)}/{challenger.version.number}".encode()) % 10_000 / 100
    return random.random() * 100


def _describe(scorer: Scorer) -> dict[str, Any]:
    version, recipe = scorer.version, scorer.bundle.manifest.recipe
    return {
        "model": version.model,
        "version": version.number,
        "task": scorer.task,
        "created_at": version.created_at,
        "inputs": {name: {"kind": kind, "required": name in scorer.required} for name, kind in scorer.inputs.items()},
        "features": {name: view.names for name, view in recipe.views.items()},
        "metrics": version.metrics,
    } | ({"segments": scorer.labels} if scorer.task == "segments" else {})


async def _body(request: Request) -> bytes:
    """Counted as it arrives, since a chunked body announces no length."""
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_BODY_BYTES:
                raise Refusal(413, f"The body is larger than {MAX_BODY_BYTES >> 20} MiB. Send the rows in parts.")
    except ClientDisconnect:
        raise Refusal(400, "The client left before it had sent the body.") from None
    return b"".join(chunks)


def _json(content: Any, status: int = 200) -> Response:
    headers = {"Retry-After": "1"} if status == 503 else None
    return Response(msgspec.json.encode(content), status, headers, "application/json")
