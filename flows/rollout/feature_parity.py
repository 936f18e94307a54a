"""Before any traffic: the online store must hold the features that training saw."""

from collections.abc import Callable

import numpy as np
import polars as pl

from ...features.settings import View
from ...features.sources.columns import INSTANT, TIME
from ...features.store.lookup import Lookups
from ...features.store.online import OnlineRows, view_id
from .replay import Stopped

COVERAGE_TOLERANCE = 0.25  # how much smaller a share of entities may be online than had features in training

Join = Callable[[pl.DataFrame, dict[str, View]], pl.DataFrame]


def check_features(lookups: Lookups, join: Join, views: dict[str, View], sample: pl.DataFrame) -> None:
    """`sample` has the features as of each event. A team's own repository is held to coverage alone."""
    for name, view in views.items():
        keys = sample.select(view.entity)
        if not view.feast:
            _check_values(lookups.rows, join, name, view, keys)
        trained = sample.select(pl.any_horizontal(pl.col(n).is_not_null() for n in view.names).mean()).item()
        served = np.mean([row is not None for row in lookups.of(name, view)(keys.rows())])
        if served < trained - COVERAGE_TOLERANCE and not view.aggregate:
            remedy = (
                "Materialize it."
                if view.feast
                else "Its rows are past their ttl. Refresh its source, or set `now: data`."
            )
            raise Stopped(
                f'View "{name}" covers {served:.0%} of entities online, and {trained:.0%} in training. {remedy}'
            )


def _check_values(online: OnlineRows, join: Join, name: str, view: View, keys: pl.DataFrame) -> None:
    events = keys.with_columns(pl.lit(online.as_of(view_id(name, view)), INSTANT).alias(TIME))
    offline = join(events, {name: view}).select(view.names)
    stored = online.read(view_id(name, view), keys.rows(), expired=True)
    for key, row, expected in zip(keys.rows(), stored, offline.rows(), strict=True):
        if (found := row.values if row else view.blank) != expected:
            raise Stopped(f'View "{name}" holds {found} online for {", ".join(map(str, key))}, and {expected} offline.')
