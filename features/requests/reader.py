"""From a request's raw rows to a version's fields: respell, rename and derive, read by kind, and look features up."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from ..inputs import reader_of
from ..settings import Table, View
from .deriving import Deriver
from .respelling import respelled
from .rows import BadRow, RequestRows

# For each field, one value for each row, or a single value that all rows share.
Columns = dict[str, list[Any]]
# Takes a view's name and entities' keys. Gives each entity's features in the order of the view's `names`, or None for
# an entity that has none. It may give a single result that stands for all.
FeatureLookup = Callable[[str, list[tuple[Any, ...]]], Sequence[Sequence[Any] | None]]

_REQUIRED: Any = object()  # in place of the default of an input that has none


class RequestReader:
    """Reads requests for one version. Get it from `Recipe.request_reader`, and keep it: making one is slow."""

    def __init__(
        self,
        *,
        table: Table,
        views: dict[str, View],
        inputs: dict[str, str],
        deriver: Deriver,
        ignored_columns: Collection[str],
    ) -> None:
        self._source = table.source
        self._derive = deriver
        self._ignored_columns = ignored_columns

        kinds = inputs | table.kinds
        for view in views.values():
            kinds |= view.kinds
        self._read_value = {name: reader_of(kind).read_value for name, kind in kinds.items()}
        self._defaults = {
            name: self._read_value[name](None) if name in table.optional else _REQUIRED for name in inputs
        }
        self._constants: Columns = {
            name: [self._read_value[name](float(text) if name in table.numeric else text)]
            for name, text in table.training_only.items()
        }
        self._views = [_ViewReader(name, view) for name, view in views.items()]

    def read(self, request: RequestRows, look_up: FeatureLookup, *, as_raw_rows: bool = True) -> Columns:
        """Give every field that the network takes, or raise `BadRow`. A row may bring a feature itself.

        If training's rows had a column that a feature of the same name replaced, the feature replaces it here too.
        Turn `as_raw_rows` off for rows that have been through that already, and so hold the feature.
        """
        derived = self._derive(respelled(request, self._source))
        columns = dict(self._constants)
        for name, default in self._defaults.items():
            columns[name] = self._read_input(derived, name, default)
        if not self._views:
            return columns

        sent = set(request.context).union(*request.rows)
        if as_raw_rows:
            sent.difference_update(self._ignored_columns)
        for view in self._views:  # in order, since a view's key may be an earlier view's feature
            for name, stored in view.features(columns, look_up):
                columns[name] = self._read_row_by_row(derived, name, stored) if name in sent else stored
        return columns

    def blank_row(self) -> Columns:
        """Give one row in which every field is missing."""
        return {name: [read_value(None)] for name, read_value in self._read_value.items()}

    def _read_input(self, request: RequestRows, name: str, default: Any) -> list[Any]:
        """Read an input that only the context has, or that every row has, without looking at each row twice."""
        if name in request.context:
            default = self._read_one(request.context[name], name, index=None)
            if not any(name in row for row in request.rows):
                return [default]
        read_value = self._read_value[name]
        try:
            return [read_value(row[name]) for row in request.rows]
        except KeyError, TypeError:
            return self._read_row_by_row(request, name, [default])

    def _read_row_by_row(self, request: RequestRows, name: str, defaults: list[Any]) -> list[Any]:
        """Take each row's own value, else the context's, else its default. This is slower, and names any fault."""
        if name in request.context:
            defaults = [self._read_one(request.context[name], name, index=None)]
        values = []
        for index, row in enumerate(request.rows):
            value = self._read_one(row[name], name, index) if name in row else defaults[index % len(defaults)]
            if value is _REQUIRED:
                raise BadRow.lacking(index, name)
            values.append(value)
        return values

    def _read_one(self, value: Any, name: str, index: int | None) -> Any:
        try:
            return self._read_value[name](value)
        except TypeError as expected:
            raise BadRow.misfit(index, name, value, expected) from None


class _ViewReader:
    """Turns a view's online rows into columns. It holds what would be slow to ask the view for on each request."""

    def __init__(self, name: str, view: View) -> None:
        self._name = name
        self._entity = view.entity
        self._features = view.names
        self._list_features = frozenset(view.by_form.lists)
        self._blank = view.blank

    def features(self, columns: Columns, look_up: FeatureLookup) -> list[tuple[str, list[Any]]]:
        """Look up the entities that the columns name, and give each feature's name and values."""
        key_columns = [columns[key] for key in self._entity]
        count = max(map(len, key_columns))  # 1 if the context has the whole key, so that it is looked up once
        keys = list(zip(*(column * (count // len(column)) for column in key_columns), strict=True))
        blank = self._blank
        rows = [row or blank for row in look_up(self._name, keys)]
        features = []
        for name, values in zip(self._features, zip(*rows, strict=True), strict=True):
            if name in self._list_features:
                features.append((name, [[(item["key"], item["weight"]) for item in items or ()] for items in values]))
            else:
                features.append((name, list(values)))
        return features
