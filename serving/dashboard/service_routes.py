"""The console's routes for programs: liveness, readiness, Prometheus metrics and the OpenAPI document."""

from contextlib import suppress

from starlette.requests import Request
from starlette.responses import Response

from ...features.store.lookup import materialized_views
from ...infra.errors import Unreachable
from ..access import Access
from ..endpoints.openapi import openapi
from ..monitoring.prometheus import exposition
from ..requests import Refusal
from ..settings import ServingPlan
from ..transport import json_response
from .pages import Pages
from .scoring import Scoring
from .sessions import role_of


class ServiceRoutes:
    def __init__(self, pages: Pages, scoring: Scoring, access: Access, deployment: str) -> None:
        self._registry = pages.registry
        self._manifest = pages.manifest
        self._scoring = scoring
        self._access = access
        self._deployment = deployment
        self._last_plan = ServingPlan()

    def liveness(self, request: Request) -> Response:
        return json_response({"status": "alive"})

    def readiness(self, request: Request) -> Response:
        """Ask a replica what it has loaded. Scoring goes on without the registry, so readiness does too."""
        loaded = self._scoring.call("/v1/models")
        if not loaded["models"]:
            with suppress(Unreachable):
                self._last_plan = ServingPlan.stored(self._registry)
            has_only_views = self._last_plan.views and not self._last_plan.models
            if not has_only_views:
                raise Refusal(503, "No model is loaded yet. Ship one with `adloom run`.")
            if not loaded["views"]:
                raise Refusal(503, "No view is online yet. Run `adloom materialize`.")
        return json_response({"status": "ready", "models": loaded["models"], "views": loaded["views"]})

    def metrics(self, request: Request) -> Response:
        self._require_key(request)
        text = exposition(self._registry, self._deployment, self._manifest)
        return Response(text, media_type="text/plain; version=0.0.4")

    def openapi(self, request: Request) -> Response:
        self._require_key(request)
        manifests = {}
        for model, aliases in self._registry.aliases().items():
            if aliases.champion and (manifest := self._manifest(model, aliases.champion)):
                manifests[model] = manifest
        return json_response(openapi(manifests, materialized_views(self._registry), bool(self._access.roles)))

    def _require_key(self, request: Request) -> None:
        if role_of(request, self._access) is None:
            raise Refusal(401, "Send an API key, as the header `Authorization: Bearer KEY`.")
