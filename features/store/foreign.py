"""Views in a team's own Feast repository, read through its own stores. The team materializes them."""

import math
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from . import feast_import  # noqa: F401

# isort: split
import polars as pl
from feast import FeatureStore
from feast.online_response import TIMESTAMP_POSTFIX
from feast.types import Array, FeastType, Float32, Float64, Int32, Int64

from ...infra.errors import DataRefused, StoreUnreachable, UsageError
from ..settings import View
from ..sources.columns import INSTANT, TIME, field_columns, keys
from ..sources.reading import convert
from .online import Key

EXACT_IN_A_FLOAT = 2**53  # whole numbers below this
_NUMBER_TYPES = {Int32: pl.Int32(), Int64: pl.Int64(), Float32: pl.Float32(), Float64: pl.Float64()}


class StampedRow(NamedTuple):
    seconds: int  # since 1970. Feast's online stores may keep no finer time.
    values: tuple[Any, ...]  # in the order of the view's `names`


class ForeignView:
    def __init__(self, root: Path, name: str, view: View) -> None:
        self._view, self._references = view, [f"{name}:{feature}" for feature in view.names]
        try:
            self._store = _open((root / str(view.feast)).resolve())
            theirs = self._store.get_feature_view(name)
        except Exception as error:
            raise UsageError(
                f'features.{name}: the Feast repository "{view.feast}" does not give it: {error}'
            ) from error
        self._types = {c.name: pl.Int64 if "int" in str(c.dtype).lower() else pl.String for c in theirs.entity_columns}
        if set(view.entity) != set(self._types) or not set(view.names) <= {f.name for f in theirs.features}:
            offered = f"entity {', '.join(self._types)} and features {', '.join(f.name for f in theirs.features)}"
            raise UsageError(f'features.{name}: in "{view.feast}", this view has {offered}.')
        declared = {field.name: _number_type(field.dtype) for field in theirs.features if field.name in view.names}
        self._number_types = {name: dtype for name, dtype in declared.items() if dtype is not None}
        self._ttl = theirs.ttl if view.enforce_ttl else None
        self.is_streamed = theirs.stream_source is not None  # then rows may be online that are not yet offline

    def as_of(self, queries: pl.DataFrame) -> pl.DataFrame:
        """Asks once for each key and time, since Feast's file store drops repeats and unmatched rows."""
        query_columns = [*self._view.entity, TIME]
        asked = self._typed(queries.select(query_columns))
        distinct = asked.drop_nulls().unique()
        if distinct.is_empty():
            return pl.DataFrame([column.blank(len(queries)) for column in field_columns(self._view)])
        raw = self._history(distinct)
        found = self._as_declared(raw)
        # One unknown entity makes the file store pass whole numbers through floats. Asked alone, the rest are exact.
        rounded = raw.filter(self._may_be_rounded(raw)).select(query_columns)
        if not rounded.is_empty():
            found = pl.concat([self._as_declared(self._history(rounded)), found], how="vertical_relaxed")
        found = found.unique(query_columns, keep="first")
        return self._features(asked.join(found, on=query_columns, how="left", maintain_order="left"))

    def read(self, wanted: Sequence[Key]) -> list[Sequence[Any] | None]:
        """Feast applies a view's TTL in training's joins and not online, so it is applied here."""
        oldest = time.time() - self._ttl.total_seconds() if self._ttl else -math.inf
        return [row.values if row and row.seconds + 1 > oldest else None for row in self.read_stamped(wanted)]

    def read_stamped(self, wanted: Sequence[Key]) -> list[StampedRow | None]:
        """Each entity's online values and their time, or None if it has none."""
        asked = self._typed(pl.DataFrame(wanted, dict.fromkeys(self._view.entity, pl.String), orient="row"))
        if not (usable := asked.drop_nulls().unique()).height:
            return [None] * len(wanted)
        try:
            response = self._store.get_online_features(self._references, usable.to_dicts())
        except Exception as error:
            raise StoreUnreachable(f'The online store of "{self._view.feast}" failed: {error}') from error
        answer = response.to_dict(include_event_timestamps=True)
        raw = pl.DataFrame({name: answer[name] for name in self._view.names}, strict=False)
        found = self._features(self._as_declared(raw))
        stamps = zip(*(answer[name + TIMESTAMP_POSTFIX] for name in self._view.names), strict=True)
        rows = {
            key: StampedRow(max(seconds), values)
            for key, seconds, values in zip(usable.rows(), stamps, found.rows(), strict=True)
            if any(value is not None for value in values)
        }
        return [rows.get(key) for key in asked.rows()]

    def _history(self, queries: pl.DataFrame) -> pl.DataFrame:
        """The queries' keys and times with their features, in whatever types the offline store gives those."""
        entity_frame = queries.rename({TIME: "event_timestamp"}).to_pandas()
        found = pl.DataFrame(self._store.get_historical_features(entity_frame, self._references).to_arrow())
        times = pl.col("event_timestamp").cast(INSTANT).alias(TIME)
        return self._typed(found.select(*self._view.entity, times, *self._view.names))

    def _may_be_rounded(self, raw: pl.DataFrame) -> pl.Expr:
        """Whether a row has a whole number that came as a float, and is too large for one to hold."""
        whole = [name for name, dtype in self._number_types.items() if dtype == pl.Int64]
        too_large = [pl.col(name).abs() >= EXACT_IN_A_FLOAT for name in whole if raw[name].dtype.is_float()]
        return pl.any_horizontal(pl.lit(False), *too_large)

    def _as_declared(self, raw: pl.DataFrame) -> pl.DataFrame:
        """Values as the online store keeps them: numbers in the view's declared types, and times in whole seconds.

        The offline store gives the source's types, and the online store gives Python's. A Float32 0.1 would be the
        key "0.1" from one and "0.10000000149011612" from the other.
        """
        for name in self._view.names:
            column = raw[name]
            if name in self._number_types and column.dtype != pl.String:
                raw = raw.with_columns(column.cast(self._number_types[name], strict=False))
            elif column.dtype == pl.Datetime:
                raw = raw.with_columns(column.cast(INSTANT).dt.truncate("1s"))
        return raw

    def _typed(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Keys in the repository's types. One that does not survive the trip, such as "007" as a number, is unknown."""
        for name, dtype in self._types.items():
            text = keys(frame[name])[0]
            typed = text.cast(dtype, strict=False)
            frame = frame.with_columns(pl.when(typed.cast(pl.String) == text).then(typed).alias(name))
        return frame

    def _features(self, raw: pl.DataFrame) -> pl.DataFrame:
        typed, misfits = convert(raw, field_columns(self._view))
        if misfits:
            raise DataRefused(misfits[0].explain(f'The Feast repository "{self._view.feast}"'))
        return typed


def _number_type(declared: FeastType) -> pl.DataType | None:
    """The Polars type for a number or a list of numbers, and None for anything else."""
    if isinstance(declared, Array):
        item = _number_type(declared.base_type)
        return None if item is None else pl.List(item)
    return next((dtype for known, dtype in _NUMBER_TYPES.items() if known == declared), None)


@cache
def _open(repository: Path) -> FeatureStore:
    return FeatureStore(str(repository))
