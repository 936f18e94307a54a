"""Views in a team's own Feast repository, read through its own stores. The team materializes them."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl
from feast import FeatureStore

from ...infra.errors import DataRefused, StoreUnreachable, UsageError
from ..settings import View
from ..sources.columns import INSTANT, TIME, field_columns, keys
from ..sources.reading import convert
from .feast_metrics import keep_feast_metrics_in_memory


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

    def as_of(self, queries: pl.DataFrame) -> pl.DataFrame:
        """Asks once for each key and time, since Feast's file store drops repeats and unmatched rows."""
        entity, asked = list(self._view.entity), self._typed(queries.select(*self._view.entity, TIME))
        frame = asked.drop_nulls().unique().rename({TIME: "event_timestamp"})
        if frame.is_empty():
            return pl.DataFrame([column.blank(len(queries)) for column in field_columns(self._view)])
        found = pl.DataFrame(self._store.get_historical_features(frame.to_pandas(), self._references).to_arrow())
        found = self._typed(found.with_columns(pl.col("event_timestamp").cast(INSTANT).alias(TIME)))
        found = found.unique([*entity, TIME])
        return self._features(asked.join(found, on=[*entity, TIME], how="left", maintain_order="left"))

    def read(self, wanted: Sequence[Sequence[str | None]]) -> list[Sequence[Any] | None]:
        asked = self._typed(pl.DataFrame(wanted, dict.fromkeys(self._view.entity, pl.String), orient="row"))
        if not (usable := asked.drop_nulls().unique()).height:
            return [None] * len(wanted)
        try:
            answer = self._store.get_online_features(self._references, usable.to_dicts()).to_dict()
        except Exception as error:
            raise StoreUnreachable(f'The online store of "{self._view.feast}" failed: {error}') from error
        found = self._features(pl.DataFrame({name: answer[name] for name in self._view.names}, strict=False))
        rows = {
            key: row for key, row in zip(usable.rows(), found.rows(), strict=True) if any(v is not None for v in row)
        }
        return [rows.get(key) for key in asked.rows()]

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


@cache
def _open(repository: Path) -> FeatureStore:
    keep_feast_metrics_in_memory()
    return FeatureStore(str(repository))
