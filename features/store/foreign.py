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
from feast.types import Array, FeastType, Float32, Float64, Int32, Int64

from ...infra.errors import DataRefused, StoreUnreachable, UsageError
from ..settings import View
from ..sources.columns import TIME, field_columns, keys
from ..sources.reading import convert
from ..values.times import INSTANT
from .feast_offline import EVENT_TIME
from .feast_private import values_and_times
from .online import Key

EXACT_IN_A_FLOAT = 2**53  # a float holds every whole number below this
_NUMBER_TYPES = {Int32: pl.Int32(), Int64: pl.Int64(), Float32: pl.Float32(), Float64: pl.Float64()}


class StampedRow(NamedTuple):
    seconds: int  # since 1970. Feast's online stores may keep no finer time.
    values: tuple[Any, ...]  # in the order of the view's `names`


class ForeignView:
    """Reads one such view so that training and serving get the same values, whatever types its stores give."""

    def __init__(self, root: Path, name: str, view: View) -> None:
        """Open the view, or raise if the repository lacks it, its entity or one of its features."""
        self._view = view
        self._references = [f"{name}:{feature}" for feature in view.names]
        try:
            self._store = _open((root / str(view.feast)).resolve())
            feast_view = self._store.get_feature_view(name)
        except Exception as error:
            raise UsageError(
                f'features.{name}: the Feast repository "{view.feast}" does not give it: {error}'
            ) from error

        self._key_types = {
            column.name: pl.Int64 if "int" in str(column.dtype).lower() else pl.String
            for column in feast_view.entity_columns
        }
        feature_types = {field.name: field.dtype for field in feast_view.features}
        if set(view.entity) != set(self._key_types) or not set(view.names) <= set(feature_types):
            offered = f"entity {', '.join(self._key_types)} and features {', '.join(feature_types)}"
            raise UsageError(f'features.{name}: in "{view.feast}", this view has {offered}.')

        declared = {feature: _number_type(feature_types[feature]) for feature in view.names}
        self._number_types = {feature: dtype for feature, dtype in declared.items() if dtype is not None}
        self._ttl = feast_view.ttl if view.enforce_ttl else None
        self.is_streamed = feast_view.stream_source is not None  # then rows may be online that are not yet offline

    def as_of(self, queries: pl.DataFrame) -> pl.DataFrame:
        """Give the features for each query (entity keys and a time), in order.

        Feast's file store drops repeated and unmatched queries, so each is asked once and the answers are joined back.
        """
        query_columns = [*self._view.entity, TIME]
        queries = self._with_feast_keys(queries.select(query_columns))
        distinct = queries.drop_nulls().unique()
        if distinct.is_empty():
            return pl.DataFrame([column.blank(len(queries)) for column in field_columns(self._view)])
        raw = self._ask_offline_store(distinct)
        answers = self._as_declared(raw)

        # One unknown entity makes the file store pass whole numbers through floats. Asked alone, the rest are exact.
        rounded = raw.filter(self._may_be_rounded(raw)).select(query_columns)
        if not rounded.is_empty():
            exact = self._as_declared(self._ask_offline_store(rounded))
            answers = pl.concat([exact, answers], how="vertical_relaxed")
        answers = answers.unique(query_columns, keep="first")
        return self._as_features(queries.join(answers, on=query_columns, how="left", maintain_order="left"))

    def read(self, entity_keys: Sequence[Key]) -> list[Sequence[Any] | None]:
        """Give each entity's online values, or None if it has none.

        Feast applies a view's TTL in training's joins and not online, so it is applied here.
        """
        oldest = time.time() - self._ttl.total_seconds() if self._ttl else -math.inf
        # A stored time is rounded down, so the row may be up to a second newer.
        return [row.values if row and row.seconds + 1 > oldest else None for row in self.read_stamped(entity_keys)]

    def read_stamped(self, entity_keys: Sequence[Key]) -> list[StampedRow | None]:
        """Give each entity's online values with their time, however old, or None if it has none."""
        as_text = pl.DataFrame(entity_keys, dict.fromkeys(self._view.entity, pl.String), orient="row")
        queries = self._with_feast_keys(as_text)
        distinct = queries.drop_nulls().unique()
        if distinct.is_empty():
            return [None] * len(entity_keys)
        try:
            response = self._store.get_online_features(self._references, distinct.to_dicts())
        except Exception as error:
            raise StoreUnreachable(f'The online store of "{self._view.feast}" failed: {error}') from error
        raw_values, times = values_and_times(response, self._view.names)
        features = self._as_features(self._as_declared(pl.DataFrame(raw_values, strict=False)))
        rows = {
            key: StampedRow(seconds, values)
            for key, seconds, values in zip(distinct.rows(), times, features.rows(), strict=True)
            if any(value is not None for value in values)
        }
        return [rows.get(key) for key in queries.rows()]

    def _ask_offline_store(self, queries: pl.DataFrame) -> pl.DataFrame:
        """Give the queries' keys and times with their features, in whatever types the offline store has those."""
        entity_frame = queries.rename({TIME: EVENT_TIME}).to_pandas()
        answers = pl.DataFrame(self._store.get_historical_features(entity_frame, self._references).to_arrow())
        times = pl.col(EVENT_TIME).cast(INSTANT).alias(TIME)
        return self._with_feast_keys(answers.select(*self._view.entity, times, *self._view.names))

    def _may_be_rounded(self, raw: pl.DataFrame) -> pl.Expr:
        """Say whether a row has a whole number that came as a float, and is too large for one to hold."""
        whole = [name for name, dtype in self._number_types.items() if dtype == pl.Int64]
        too_large = [pl.col(name).abs() >= EXACT_IN_A_FLOAT for name in whole if raw[name].dtype.is_float()]
        return pl.any_horizontal(pl.lit(False), *too_large)

    def _as_declared(self, raw: pl.DataFrame) -> pl.DataFrame:
        """Cast values as the online store keeps them: numbers to the view's declared types, and times to seconds.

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

    def _with_feast_keys(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Cast keys to the repository's types. One that would change, such as "007" as a number, becomes null."""
        for name, dtype in self._key_types.items():
            text = keys(frame[name])[0]
            typed = text.cast(dtype, strict=False)
            frame = frame.with_columns(pl.when(typed.cast(pl.String) == text).then(typed).alias(name))
        return frame

    def _as_features(self, raw: pl.DataFrame) -> pl.DataFrame:
        """Convert values to numbers, keys and lists, as those of any source are."""
        typed, misfits = convert(raw, field_columns(self._view))
        if misfits:
            raise DataRefused(misfits[0].explain(f'The Feast repository "{self._view.feast}"'))
        return typed


def _number_type(declared: FeastType) -> pl.DataType | None:
    """Give the Polars type for a number or a list of numbers, and None for anything else."""
    if isinstance(declared, Array):
        item = _number_type(declared.base_type)
        return None if item is None else pl.List(item)
    return next((dtype for known, dtype in _NUMBER_TYPES.items() if known == declared), None)


@cache
def _open(repository: Path) -> FeatureStore:
    return FeatureStore(str(repository))
