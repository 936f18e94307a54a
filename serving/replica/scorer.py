"""One loaded version, as a replica uses it: from a request's rows, through online features, to probabilities."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from ...features.encoding.frames import item_weights
from ...features.encoding.hashing import hash_keys
from ...features.recipe import Recipe
from ...features.rows import Ragged, Rows
from ...features.settings import entity_columns
from ...features.store.lookup import Lookups
from ...infra.errors import StoreUnreachable
from ...infra.registry import Version
from ...trainers.bundle import Bundle
from ...trainers.metrics.probability import sigmoid
from ...trainers.metrics.segments import top_labels
from ...trainers.models.network import predict_logits
from ..monitoring.tally import Tally
from ..requests import PredictRequest, Refusal, as_items, as_key, as_number
from .deriving import Deriver

Columns = dict[str, list[Any]]  # per field: one value per row, or a single one that all rows share
_ABSENT: Any = object()
_READERS: dict[str, Callable[[Any], Any]] = {"numeric": as_number, "categorical": as_key, "list": as_items}


class Scorer:
    def __init__(self, version: Version, bundle: Bundle, lookups: Lookups) -> None:
        self.version, self.bundle = version, bundle
        recipe = bundle.manifest.recipe
        self.labels, self.task = bundle.manifest.labels, recipe.table.task
        self._readers = {name: _READERS[kind] for name, kind in (recipe.inputs | recipe.fields.kinds).items()}
        self._constants: Columns = {
            name: [float(text) if name in recipe.table.numeric else as_key(text)]
            for name, text in recipe.table.training_only.items()
        }
        self._inputs = list(recipe.inputs)
        self._required = set(recipe.inputs) - set(recipe.table.optional)
        self._derive, self._ignored = Deriver(recipe), recipe.ignored_columns or ()
        self.sticky = _entity_names(recipe)  # for a canary
        self._views = [(name, lookups.of(name, view), view, view.blank) for name, view in recipe.views.items()]
        self.tally = Tally(bundle)

    def warm(self) -> None:
        """Compile and page in what scoring needs, without the feature store, and fail if no number comes out."""
        blank = {name: [reader(None)] for name, reader in self._readers.items()}
        if not np.isfinite(scores := self.score([(blank, 1)], live=True)[0]).all():
            raise ValueError("its scores are not numbers")
        top_labels(scores, 1)
        self.tally = Tally(self.bundle)

    def read(
        self, request: PredictRequest, live: bool = False, lacking: list[str] | None = None, as_raw_rows: bool = True
    ) -> Columns:
        """The request's inputs, checked, and its entities' features. A row may bring a feature itself.

        A view that does not answer raises, unless there is a list `lacking` to name it in. A column that training's
        rows had, and that a feature of its name replaced there, is replaced here too, unless `as_raw_rows` is off.
        """
        sent = set(request.context).union(*request.rows).difference(self._ignored if as_raw_rows else ())
        request, columns = self._derive(request), dict(self._constants)
        for name in self._inputs:
            default = _ABSENT if name in self._required else self._readers[name](None)
            columns[name] = self._column(request, name, default)
        for view_name, lookup, view, blank in self._views:
            try:
                rows = lookup(_keys([columns[key] for key in view.entity]))
            except StoreUnreachable:
                if lacking is None:
                    raise
                lacking.append(view_name)
                rows = [None]
            if live:
                counts, unknown = self.tally.lookups[view_name], rows.count(None)
                counts[:] = counts[0] + len(rows) - unknown, counts[1] + unknown
            found = zip(*[row or blank for row in rows], strict=True)
            for name, values in zip(view.names, found, strict=True):
                reader = self._readers[name]
                stored = (
                    [[(i["key"], i["weight"]) for i in v or ()] for v in values] if reader is as_items else list(values)
                )
                columns[name] = self._overlay(request, name, stored) if name in sent else stored
        return columns

    def score(self, requests: Sequence[tuple[Columns, int]], live: bool = False) -> list[np.ndarray]:
        """Probabilities, (rows, labels), for each request's columns and row count, from one pass of the network."""
        fields, counts = self.bundle.fields, [count for _, count in requests]
        total = sum(counts)

        def gathered(names: Sequence[str]) -> tuple[list[Any], np.ndarray | None]:
            """Field after field, each value once, and how often each repeats."""
            parts = [columns[name] for name in names for columns, _ in requests]
            values = list(chain.from_iterable(parts))
            if len(values) == total * len(names):
                return values, None
            lengths = np.array([len(part) for part in parts])
            return values, np.repeat(np.tile(counts, len(names)) // lengths, lengths)

        def matrix(names: Sequence[str], convert: Callable[[list[Any]], np.ndarray]) -> np.ndarray:
            values, repeats = gathered(names)
            array = convert(values)
            return (array if repeats is None else array.repeat(repeats)).reshape(len(names), total).T

        def ragged(name: str) -> Ragged:
            lists, repeats = gathered([name])
            keys, weights = zip(*chain.from_iterable(lists), strict=True) if any(lists) else ((), ())
            once = Ragged.of_lengths([len(items) for items in lists], hash_keys(keys), item_weights(weights))
            return once if repeats is None else once[np.arange(len(lists)).repeat(repeats)]

        numeric = matrix(fields.numeric, lambda values: np.array(values, np.float64))  # None becomes NaN
        rows = Rows(numeric, matrix(fields.categorical, hash_keys), tuple(map(ragged, fields.lists)))
        encoded = self.bundle.encoder.encode(rows)
        scores = sigmoid(np.concatenate(list(predict_logits(self.bundle.network, encoded))))
        if live:
            self.tally.spread.add(rows, encoded, scores)
        return [scores] if len(requests) == 1 else np.split(scores, np.cumsum(counts)[:-1])

    def _column(self, request: PredictRequest, name: str, default: Any) -> list[Any]:
        if name in request.context:
            default = self._value(request.context[name], name, "context")
            if not any(name in row for row in request.rows):
                return [default]
        reader = self._readers[name]
        try:
            return [reader(row[name]) for row in request.rows]
        except KeyError, TypeError:
            return self._overlay(request, name, [default])

    def _overlay(self, request: PredictRequest, name: str, defaults: list[Any]) -> list[Any]:
        """Each row's own value, else the context's, else the default. The slow path, which names the fault."""
        if name in request.context:
            defaults = [self._value(request.context[name], name, "context")]
        values = []
        for index, row in enumerate(request.rows):
            value = self._value(row[name], name, f"rows[{index}]") if name in row else defaults[index % len(defaults)]
            if value is _ABSENT:
                raise Refusal(
                    422, f'rows[{index}] has no "{name}". Send it in the row or the context; null means missing.'
                )
            values.append(value)
        return values

    def _value(self, value: Any, name: str, place: str) -> Any:
        try:
            return self._readers[name](value)
        except TypeError as expected:
            raise Refusal(422, f'{place}: "{name}" is {repr(value)[:60]}, and must be {expected}.') from None


def _entity_names(recipe: Recipe) -> list[str]:
    """List the names under which a request may say whose it is, the best first."""
    names = []
    for name in filter(None, (recipe.table.group, *entity_columns(recipe.views))):
        derivation = recipe.derivation.making([name])
        names += [name, *derivation.ingredients, *derivation.rename]
    return names


def _keys(entity: list[list[Any]]) -> list[tuple[Any, ...]]:
    """As many as the longest key column has."""
    count = max(map(len, entity))
    return list(zip(*(keys * (count // len(keys)) for keys in entity), strict=True))
