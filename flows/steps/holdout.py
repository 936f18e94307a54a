"""The holdout as each version must see it: through its own inputs and its own views."""

import polars as pl

from ...features.recipe import Recipe
from ...features.sources.columns import LABEL, TIME, input_columns
from ...features.sources.snapshot import scan_snapshot
from .run import OpenRun
from .sources import declared_columns
from .split import Parts, with_features


def holdout_for(run: OpenRun, parts: Parts, number: int, recipe: Recipe) -> pl.LazyFrame:
    rows, declared = scan_snapshot(parts.holdout), declared_columns(run)
    inputs = [
        pl.col(column.among(declared).target).alias(column.name) for column in input_columns(recipe.table, recipe.views)
    ]
    if list(recipe.views.items()) == list(run.views.items()):
        return rows.select(*inputs, LABEL, *(pl.col(name) for view in run.views.values() for name in view.names))
    rows = rows.select(*inputs, LABEL, *([TIME] if run.table.timestamp else []))
    return with_features(run, rows, recipe.views, run.folder / f"features-{number}")
