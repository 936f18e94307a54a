"""One loaded version, as a replica uses it: from a request's rows, through online features, to probabilities."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...features.encoding.requests import ReadRequest, rows_of_requests
from ...features.recipe import Recipe
from ...features.requests.reader import Columns
from ...features.requests.rows import BadRow, RequestRows
from ...features.settings import entity_columns
from ...features.store.lookup import Lookups
from ...infra.errors import StoreUnreachable
from ...infra.registry import Version
from ...trainers.bundle import Bundle
from ...trainers.tasks.task import Selection
from ..monitoring.tally import Tally
from ..requests import PredictRequest, Refusal


class Scorer:
    """Scores in two steps, so that each request is read by itself and several then share one pass of the network.

    Requests that are `live` are counted in the `tally`. A rollout's replays and comparisons are not.
    """

    def __init__(self, version: Version, bundle: Bundle, lookups: Lookups) -> None:
        recipe = bundle.manifest.recipe
        self.version = version
        self.bundle = bundle
        self.labels = bundle.manifest.labels
        self.task = bundle.task
        self.entity_names = _entity_names(recipe)
        self.tally = Tally(bundle)
        self._reader = recipe.request_reader()
        self._lookups = {name: lookups.of(name, view) for name, view in recipe.views.items()}

    def warm(self) -> None:
        """Compile and page in what scoring needs, without the feature store, and fail if no number comes out."""
        (scores,) = self.score([(self._reader.blank_row(), 1)], live=True)
        if not np.isfinite(scores).all():
            raise ValueError("its scores are not numbers")
        self.task.answer(scores, self.labels, Selection(top_k=1) if self.task.selects_labels else None)
        self.tally = Tally(self.bundle)  # the blank row was not traffic

    def read(
        self,
        request: PredictRequest,
        live: bool = False,
        unreachable_views: list[str] | None = None,
        as_raw_rows: bool = True,
    ) -> Columns:
        """Read and check a request's inputs, and look up its entities' features. See `RequestReader.read`.

        A view that does not answer raises `StoreUnreachable`, unless there is a list `unreachable_views` to name it in.
        """
        look_up = partial(self._look_up, live, unreachable_views)
        try:
            return self._reader.read(RequestRows(request.rows, request.context), look_up, as_raw_rows=as_raw_rows)
        except BadRow as fault:
            raise Refusal(422, str(fault)) from None

    def score(self, requests: Sequence[ReadRequest], live: bool = False) -> list[np.ndarray]:
        """Give each request's probabilities, as (rows, labels), from one pass of the network."""
        rows = rows_of_requests(requests, self.bundle.fields)
        encoded = self.bundle.encode(rows)
        scores = self.bundle.probabilities(encoded)
        if live:
            self.tally.spread.add(rows, encoded, scores)
        if len(requests) == 1:
            return [scores]
        ends = np.cumsum([count for _, count in requests])
        return np.split(scores, ends[:-1])

    def _look_up(
        self, live: bool, unreachable_views: list[str] | None, view: str, keys: list[tuple[Any, ...]]
    ) -> list[Sequence[Any] | None]:
        rows: list[Sequence[Any] | None]
        try:
            rows = self._lookups[view](keys)
        except StoreUnreachable:
            if unreachable_views is None:
                raise
            unreachable_views.append(view)
            rows = [None]
        if live:
            counts = self.tally.lookups[view]  # of known and of unknown entities
            unknown = rows.count(None)
            counts[:] = counts[0] + len(rows) - unknown, counts[1] + unknown
        return rows


def _entity_names(recipe: Recipe) -> list[str]:
    """List the names under which a request may say whose it is, the best first. A canary routes by these."""
    names = []
    for name in filter(None, (recipe.table.group, *entity_columns(recipe.views))):
        derivation = recipe.derivation.making([name])
        names += [name, *derivation.ingredients, *derivation.rename]
    return names
