"""The dashboard's own calls to the scoring replicas: a tried prediction, and an entity's features."""

import json
import math
import shlex
from dataclasses import dataclass, field
from typing import Any

import httpx

from ...infra.registry import Version
from ...trainers.manifest import Manifest
from ..requests import REPLAY_HEADER, Refusal

SHOWN_LABELS = 10


@dataclass(frozen=True)
class TriedPrediction:
    probabilities: dict[str, float] = field(default_factory=dict)  # by label
    command: str = ""  # the same request, for a shell
    problem: str | None = None


@dataclass(frozen=True)
class Lookup:
    view: str
    key: list[str]  # a value for each column of the view's entity
    features: dict[str, Any] | None = None  # None if the entity is not online
    problem: str | None = None


class Scoring:
    def __init__(self, url: str, key: str) -> None:
        headers = {"Authorization": f"Bearer {key}", REPLAY_HEADER: "1"}  # as replays, they do not count as traffic
        self._client = httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=10)

    def call(self, path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        """POST a body to a replica, or GET without one, and return its answer. Raise its error as a `Refusal`."""
        try:
            response = self._client.post(path, json=body) if body else self._client.get(path)
            content = response.json()
        except httpx.HTTPError, ValueError:
            raise Refusal(503, "The scoring replicas do not answer, or are overloaded.") from None
        if not response.is_success:
            raise Refusal(response.status_code, content["error"])
        return content

    def try_version(self, version: Version, manifest: Manifest, form: dict[str, str]) -> TriedPrediction:
        """Score the one row that a form holds."""
        path = f"/v1/models/{version.model}/predict"
        try:
            row = {name: _input_value(name, kind, form.get(name, "")) for name, kind in manifest.recipe.kinds.items()}
            body: dict[str, Any] = {"rows": [row]}
            if manifest.task.selects_labels:
                body["top_k"] = SHOWN_LABELS
            answer = self.call(f"{path}?version={version.number}", body)
        except Refusal as refusal:
            return TriedPrediction(problem=str(refusal))
        (probabilities,) = manifest.task.read_answer(answer)
        return TriedPrediction(probabilities, command=f"curl $ADLOOM_URL{path} -d {shlex.quote(json.dumps(body))}")

    def look_up(self, view: str, key: list[str]) -> Lookup:
        try:
            (features,) = self.call(f"/v1/features/{view}", {"keys": [key]})["rows"]
        except Refusal as refusal:
            return Lookup(view, key, problem=str(refusal))
        return Lookup(view, key, features=features)


def _input_value(name: str, kind: str, text: str) -> float | str | None:
    """Turn a form's text into what a request sends. An empty input is a missing value."""
    text = text.strip()
    if not text:
        return None
    if kind != "numeric":
        return text
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise Refusal(422, f'"{name}" must be a number, or empty for a missing value.')
    return number
