"""Holdout rows, as the requests that a client would send."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import Any

import httpx
import numpy as np
import polars as pl

from ...features.encoding.encoder import LARGEST
from ...features.requests.rows import as_sent
from ...serving.requests import REPLAY_HEADER
from ...trainers.manifest import Manifest

ROWS_PER_REQUEST = 4


class Stopped(Exception):
    """The rollout must end, for this reason."""


def request_rows(frame: pl.DataFrame) -> list[dict[str, Any]]:
    """Turn a frame into the `rows` of a request."""
    finite = frame.with_columns(pl.col(pl.Float64).clip(-LARGEST, LARGEST))  # JSON has no infinity
    return [{name: as_sent(value) for name, value in row.items()} for row in finite.iter_rows(named=True)]


class Replayer:
    """Sends requests to one model. They are marked as replays, so that they do not count as live traffic."""

    def __init__(self, client: httpx.Client, model: str) -> None:
        self._client = client
        self._path = f"/v1/models/{model}/predict"

    def scores(self, rows: Sequence[dict[str, Any]], version: int, manifest: Manifest) -> np.ndarray:
        """Return the (rows, labels) scores of one loaded version, whose manifest this is."""
        answered = manifest.task.read_answer(self._post(rows, query={"version": version}))
        return np.array([[by_label[label] for label in manifest.labels] for by_label in answered])

    def send(self, rows: Sequence[dict[str, Any]], requests: int) -> None:
        """Send some requests through the same routing as live ones, repeating the rows if they run out."""
        if not rows:
            raise Stopped("No holdout row can stand in for live requests.")
        endless_rows = cycle(rows)
        for _ in range(requests):
            self._post(list(islice(endless_rows, ROWS_PER_REQUEST)), query={})

    def _post(self, rows: Sequence[dict[str, Any]], query: dict[str, int]) -> dict[str, Any]:
        try:
            response = self._client.post(self._path, json={"rows": rows}, params=query, headers={REPLAY_HEADER: "1"})
        except httpx.TransportError as error:
            raise Stopped(f"Serving did not answer a holdout request: {error}") from error
        if not response.is_success:
            raise Stopped(f"A holdout request was answered with {response.status_code}: {response.text[:300]}")
        return response.json()
