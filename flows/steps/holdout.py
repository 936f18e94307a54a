"""The holdout as each version must see it: through its own derivation, inputs and views."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import polars as pl

from ...features.recipe import Recipe
from ...features.sources.columns import LABEL, TIME, Column
from ...features.sources.derivation import Derivation
from ...features.sources.raw_values import value_in
from ...features.sources.snapshot import scan_snapshot
from ...features.sources.sql.sql_types import OTHER
from ..rollout.replay import request_rows
from .history import replay_history
from .recipes import in_snapshot, raw_columns
from .scratch import Scratch
from .sources import declared_columns
from .spec import ModelSpec
from .split import POSITION, Parts, with_features


def holdout_for(
    model: ModelSpec, scratch: Scratch, parts: Parts, number: int, recipe: Recipe, kept: Sequence[pl.Expr] = ()
) -> pl.LazyFrame:
    """Give the version's inputs and features under their own names, the label, and the `kept` columns."""
    rows = scan_snapshot(parts.holdout)
    inputs = in_snapshot(model, recipe.input_columns(parts.derivation))
    chosen = [*(pl.col(column.target).alias(column.name) for column in inputs), LABEL, *kept]
    has_todays_keys = all(column.derivation is None for column in inputs)
    if has_todays_keys and list(recipe.views.items()) == list(model.views.items()):
        return rows.select(*chosen, *(pl.col(name) for view in model.views.values() for name in view.names))
    rows = rows.select(*chosen, *([TIME] if model.table.timestamp else []))
    return with_features(model, scratch, rows, recipe.views, scratch.folder / f"features-{number}")


def holdout_history(
    model: ModelSpec, scratch: Scratch, parts: Parts, number: int, recipe: Recipe, lag: timedelta
) -> pl.LazyFrame:
    """Give the holdout's columns of a version's history, each as a request at that row's time would have seen it.

    With a `lag`, the history is that much more out of date.
    """
    assert recipe.history
    rule = recipe.history.model_copy(update={"delay": recipe.history.delay + lag})
    holdout = scan_snapshot(parts.holdout)
    inputs = in_snapshot(model, recipe.input_columns(parts.derivation))
    if rule == parts.recipe.history and all(column.derivation is None for column in inputs):
        return holdout.select(rule.columns)
    if not model.table.timestamp:  # the gate then counts no row as one that the version has not seen
        return holdout.with_columns(pl.lit(None, pl.Float64).alias(name) for name in rule.columns).select(rule.columns)
    rows = parts.all_rows.select(*(pl.col(column.target).alias(column.name) for column in inputs), TIME, LABEL)
    columns, _ = replay_history(rule, rows, scratch.fresh_folder(f"history-{number}"))
    positions = holdout.select(POSITION).collect().to_series()
    return columns.select(pl.all().gather(positions))


def raw_requests(model: ModelSpec, parts: Parts, recipes: Sequence[Recipe], rows: pl.DataFrame) -> list[dict[str, Any]]:
    """Write some rows of the holdout as a client would send them, with all that any of the recipes needs."""
    declared = declared_columns(model)
    typed: dict[str, str] = {}  # by the name in a request: the column that holds its typed value
    raw: dict[str, str] = {}  # the same for raw values, which derived inputs are made from
    for recipe in recipes:
        derivation = recipe.input_derivation
        raw |= {column.name: column.target for column in raw_columns(recipe, parts.derivation)}
        for column in recipe.input_columns(parts.derivation):
            if _is_sent_as_it_is(column, derivation) and (column.name not in typed or _is_number(column, recipe)):
                typed[column.name] = column.among(declared).target  # a number will do as a key, but not the reverse
    numbers = {name for name, target in typed.items() if rows[target].dtype == pl.Float64}
    requests = request_rows(rows.select(**typed)) if typed else [{} for _ in range(len(rows))]
    for name in raw.keys() - numbers:  # a text file's number is sent as a number, where it must be one
        for request, text in zip(requests, rows[raw[name]], strict=True):
            request[name] = value_in(text)
    return requests


def _is_sent_as_it_is(column: Column, derivation: Derivation) -> bool:
    """Say whether a request brings this input itself, because it is not derived or JSON cannot hold its ingredients."""
    making = derivation.making([column.name])
    return not making.formulas or OTHER in making.ingredients.values()


def _is_number(column: Column, recipe: Recipe) -> bool:
    return column.name in recipe.table.by_form.numeric
