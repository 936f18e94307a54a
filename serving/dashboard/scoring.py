"""The dashboard's own calls to the scoring replicas: a tried prediction, and an entity's features."""

import json
import math
import shlex
from typing import Any

import httpx
from starlette.datastructures import QueryParams

from ...trainers.manifest import Manifest
from ..requests import REPLAY_HEADER, Refusal

SHOWN_SEGMENTS = 10


class Scoring:
    def __init__(self, url: str, key: str) -> None:
        headers = {"Authorization": f"Bearer {key}", REPLAY_HEADER: "1"}  # so that none of it counts as traffic
        self._client = httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=10)

    def call(self, path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        try:
            response = self._client.post(path, json=body) if body else self._client.get(path)
            content = response.json()
        except httpx.HTTPError, ValueError:
            raise Refusal(503, "The scoring replicas do not answer, or are overloaded.") from None
        if not response.is_success:
            raise Refusal(response.status_code, content["error"])
        return content

    def try_model(self, model: str, page: dict[str, Any], form: dict[str, str] | None) -> dict[str, Any]:
        manifest: Manifest | None = page["manifest"]
        if form is None or manifest is None:
            return {"form": {}}
        path = f"/v1/models/{model}/predict"
        try:
            row = {name: _value(name, kind, form.get(name, "")) for name, kind in manifest.recipe.kinds.items()}
            body = {"rows": [row]} | ({"top_k": SHOWN_SEGMENTS} if manifest.recipe.table.task == "segments" else {})
            answer = self.call(f"{path}?version={page['aliases'].champion}", body)
        except Refusal as refusal:
            return {"form": form, "problem": str(refusal)}
        return {"form": form, "answer": answer, "command": f"curl $ADLOOM_URL{path} -d {shlex.quote(json.dumps(body))}"}

    def look_up(self, views: dict[str, Any], query: QueryParams) -> dict[str, Any]:
        asked = {"asked": query.get("view"), "key": query.getlist("key")}
        if asked["asked"] not in views:
            return asked
        try:
            return asked | {"found": self.call(f"/v1/features/{asked['asked']}", {"keys": [asked["key"]]})["rows"][0]}
        except Refusal as refusal:
            return asked | {"problem": str(refusal)}


def _value(name: str, kind: str, text: str) -> float | str | None:
    if kind != "numeric" or not text.strip():
        return text.strip() or None
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise Refusal(422, f'"{name}" must be a number, or empty for a missing value.')
