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
    """`sample` has the features as of each event."""
    for name, view in views.items():
        keys = sample.select(view.entity)
        if view.feast:
            _check_foreign_values(lookups, join, name, view, keys)
        else:
            _check_values(lookups.rows, join, name, view, keys)
        trained = sample.select(pl.any_horizontal(pl.col(n).is_not_null() for n in view.names).mean()).item()
        served = np.mean([row is not None for row in lookups.of(name, view)(keys.rows())])
        if served < trained - COVERAGE_TOLERANCE and not view.aggregate:
            remedy = (
                "Materialize it. If its rows are past their ttl because the data is old, set `now: data`."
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
            raise Stopped(_difference(name, key, online=found, offline=expected))


def _check_foreign_values(lookups: Lookups, join: Join, name: str, view: View, keys: pl.DataFrame) -> None:
    """The team materializes when it chooses, so each online row is compared with the offline one of its own time."""
    theirs = lookups.foreign(name, view)
    if theirs.is_streamed:
        return
    stored = theirs.read_stamped(keys.rows())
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
