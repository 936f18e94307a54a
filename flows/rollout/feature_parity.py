"""Before any traffic: the online store must hold the features that training saw."""

from collections.abc import Callable

import numpy as np
import polars as pl

from ...features.settings import View
from ...features.sources.columns import TIME
from ...features.store.lookup import Lookups
from ...features.store.online import OnlineRows, view_id
from ...features.values.times import INSTANT
from .replay import Stopped

COVERAGE_TOLERANCE = 0.25  # how much smaller a share of entities may be online than had features in training

Join = Callable[[pl.DataFrame, dict[str, View]], pl.DataFrame]


def check_features(lookups: Lookups, join: Join, views: dict[str, View], sample: pl.DataFrame) -> None:
    """Stop the rollout if online values differ from offline ones, or far fewer entities have any.

    `sample` holds holdout rows, with the features as of each one's time.
    """
    for name, view in views.items():
        keys = sample.select(view.entity)
        if view.feast:
            _check_foreign_values(lookups, join, name, view, keys)
        else:
            _check_values(lookups.rows, join, name, view, keys)
        if not view.aggregate:  # an entity without recent events rightly has no aggregates
            _check_coverage(lookups, name, view, sample)


def _check_coverage(lookups: Lookups, name: str, view: View, sample: pl.DataFrame) -> None:
    has_features = pl.any_horizontal(pl.col(feature).is_not_null() for feature in view.names)
    in_training = sample.select(has_features.mean()).item()
    online_rows = lookups.of(name, view)(sample.select(view.entity).rows())
    online = np.mean([row is not None for row in online_rows])
    if online >= in_training - COVERAGE_TOLERANCE:
        return
    if view.feast:
        remedy = "Materialize it. If its rows are past their ttl because the data is old, set `now: data`."
    else:
        remedy = "Its rows are past their ttl. Refresh its source, or set `now: data`."
    raise Stopped(f'View "{name}" covers {online:.0%} of entities online, and {in_training:.0%} in training. {remedy}')


def _check_values(online: OnlineRows, join: Join, name: str, view: View, keys: pl.DataFrame) -> None:
    """Compare each online row with the offline join at the time of the last materialization."""
    events = keys.with_columns(pl.lit(online.as_of(view_id(name, view)), INSTANT).alias(TIME))
    offline = join(events, {name: view}).select(view.names)
    stored = online.read(view_id(name, view), keys.rows(), expired=True)
    for key, row, expected in zip(keys.rows(), stored, offline.rows(), strict=True):
        values = row.values if row else view.blank
        if values != expected:
            raise Stopped(_difference(name, key, online=values, offline=expected))


def _check_foreign_values(lookups: Lookups, join: Join, name: str, view: View, keys: pl.DataFrame) -> None:
    """Compare each online row with the offline one of its own time, since the team materializes when it chooses."""
    foreign_view = lookups.foreign(name, view)
    if foreign_view.is_streamed:
        return
    stored = foreign_view.read_stamped(keys.rows())
    seconds = pl.Series([row and row.seconds for row in stored], dtype=pl.Int64)
    # Online times are cut to the second, so the row is the one at the start of that second or at its end.
    instants = pl.concat([seconds * 1_000_000, seconds * 1_000_000 + 999_999]).cast(INSTANT).alias(TIME)
    offline = join(pl.concat([keys, keys]).with_columns(instants), {name: view}).select(view.names).rows()
    starts = offline[: len(keys)]
    ends = offline[len(keys) :]
    for key, row, at_start, at_end in zip(keys.rows(), stored, starts, ends, strict=True):
        still_offline = any(value not in (None, []) for value in at_end)  # a source may keep no history
        if row and still_offline and row.values not in (at_start, at_end):
            raise Stopped(
                f"{_difference(name, key, online=row.values, offline=at_end)} Materialize it again. If only the "
                "last digits of a large whole number differ, Feast has rounded it: keep that feature as a String."
            )


def _difference(name: str, key: tuple[object, ...], *, online: object, offline: object) -> str:
    return f'View "{name}" holds {online} online for {", ".join(map(str, key))}, and {offline} offline.'
