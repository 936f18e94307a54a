"""Holdout rows, as the requests that a client would send."""

from collections.abc import Sequence
from typing import Any

import httpx
import numpy as np
import polars as pl

from ...features.encoding.encoder import LARGEST
from ...serving.requests import REPLAY_HEADER, as_sent

ROWS_PER_REQUEST = 4


class Stopped(Exception):
    """The rollout must end, for this reason."""


def request_rows(frame: pl.DataFrame) -> list[dict[str, Any]]:
    finite = frame.with_columns(pl.col(pl.Float64).clip(-LARGEST, LARGEST))  # JSON has no infinity
    return [{name: as_sent(value) for name, value in row.items()} for row in finite.iter_rows(named=True)]


class Replayer:
    def __init__(self, client: httpx.Client, model: str) -> None:
        self._client, self._path = client, f"/v1/models/{model}/predict"

    def scores(self, rows: Sequence[dict[str, Any]], version: int, labels: Sequence[str]) -> np.ndarray:
        """(rows, labels), from one loaded version."""
        answer = self._post(rows, {"version": version})
        if "scores" in answer:
            return np.array(answer["scores"]).reshape(-1, 1)
        by_name = [{segment["name"]: segment["score"] for segment in row} for row in answer["segments"]]
        return np.array([[row[name] for name in labels] for row in by_name])

    def send(self, rows: Sequence[dict[str, Any]], requests: int) -> None:
        """Through the same routing as live requests."""
        for first in range(0, requests * ROWS_PER_REQUEST, ROWS_PER_REQUEST):
            self._post([rows[(first + i) % len(rows)] for i in range(ROWS_PER_REQUEST)], {})

    def _post(self, rows: Sequence[dict[str, Any]], query: dict[str, int]) -> dict[str, Any]:
        try:
            response = self._client.post(self._path, json={"rows": rows}, params=query, headers={REPLAY_HEADER: "1"})
        except httpx.TransportError as error:
            raise Stopped(f"Serving did not answer a holdout request: {error}") from error
        if not response.is_success:
            raise Stopped(f"A holdout request was answered with {response.status_code}: {response.text[:300]}")
        return response.json()
