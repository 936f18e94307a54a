"""Gives rows the history of their ids, each as a request at that row's time would have seen it."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl

from ...features.encoding.encoder import Encoder
from ...features.encoding.frames import examples_of
from ...features.encoding.hashing import hash_column
from ...features.history.affinity import replay_affinity
from ...features.history.choice import MOST_IDS, HashesOf, choose_rule
from ...features.history.log import Log
from ...features.history.replay import replay
from ...features.history.rule import HistoryRule, affinity_columns, columns_of, places_of
from ...features.history.tables import HistoryTables, KeyTable, key_hashes
from ...features.recipe import Recipe
from ...features.rows import Examples, names_of
from ...features.sources.columns import LABEL, TIME
from ..project.schedule import NIGHTLY
from .spec import ModelSpec

SHORTEST_PERIOD = timedelta(hours=1)
FEWEST_PERIODS = 4  # in the rows, for most of them to have a history


def choose_history(model: ModelSpec, rows: pl.LazyFrame, fitted_until: datetime) -> HistoryRule | None:
    """Choose the ids and pairs to keep a history of, without a look at the holdout. There may be none."""
    table = model.table
    if not table.history or model.task.label_kind != "binary":
        return None
    period = max((model.settings.schedule or NIGHTLY).usual_gap(), SHORTEST_PERIOD)
    delay = table.time_to_mature or timedelta(0)
    rows = rows.filter(pl.col(TIME) <= fitted_until)
    if fitted_until - rows.select(pl.col(TIME).min()).collect().item() < FEWEST_PERIODS * period + delay:
        return None
    names = [name for name in table.categorical if name not in table.training_only]
    return choose_rule(_log_of(rows, period, delay), names, _hasher(rows)) if names else None


def replay_history(rule: HistoryRule, rows: pl.LazyFrame, folder: Path) -> tuple[pl.LazyFrame, HistoryTables]:
    """Give the history's columns for each row, which `folder` keeps, and its tables as of the newest row."""
    log = _log_of(rows, rule.period, rule.delay)
    hashes_of = _hasher(rows)
    columns = []

    def keep(by_name: dict[str, np.ndarray]) -> None:
        file = folder / f"{len(columns)}.parquet"
        pl.DataFrame(by_name).write_parquet(file, compression="lz4")
        columns.append(pl.scan_parquet(file, glob=False, hive_partitioning=False).cast(pl.Float64))

    key_tables = []
    for key in rule.tracked:
        replayed = replay(log, hashes_of(key))
        keep({name: replayed.by_row[:, place] for name, place in zip(columns_of(key), places_of(key), strict=True)})
        key_tables.append(KeyTable(replayed.keys, replayed.by_key[:, places_of(key)]))
    graph = None
    if rule.related:
        first, second = rule.related
        affinities, graph = replay_affinity(log, hashes_of((first,)), hashes_of((second,)))
        keep(dict(zip(affinity_columns(rule.related), affinities.T, strict=True)))
    return pl.concat(columns, how="horizontal"), HistoryTables(key_tables, graph)


def with_history(rule: HistoryRule, rows: pl.LazyFrame, learnt_until: datetime, file: Path) -> pl.LazyFrame:
    """Add the history's columns to a run's rows, and save in `file` the tables that its version will serve."""
    columns, tables = replay_history(rule, rows, file.parent)
    if rows.select(pl.col(TIME).max() > learnt_until).collect().item():  # the holdout is not to be learnt
        folder = file.parent / "learnt"
        folder.mkdir()
        _, tables = replay_history(rule, rows.filter(pl.col(TIME) <= learnt_until), folder)
    tables.save(file)
    return pl.concat([rows, columns], how="horizontal")


def training_examples(recipe: Recipe, encoder: Encoder, labels: Sequence[str], frame: pl.DataFrame) -> Examples:
    """Encode rows to train on. An id that had no history yet counts as unseen, as it did for a request at that time.

    Otherwise its embedding, which also learns from its later rows, would hide what the network must know of new ids.
    """
    examples = examples_of(encoder, recipe.network_fields, labels, frame)
    rule = recipe.history
    if not rule:
        return examples
    numeric = names_of(encoder.fields, "numeric")
    categorical = names_of(encoder.fields, "categorical")
    ids = examples.rows.categorical.copy()
    for name in rule.ids:
        column = categorical.index(name)
        missing_id = encoder.starts[encoder.table_numbers[name]]
        age = examples.rows.numeric[:, numeric.index(columns_of((name,))[0])]
        ids[np.isnan(age) & (ids[:, column] != missing_id), column] = missing_id + 1
    return replace(examples, rows=replace(examples.rows, categorical=ids))


def _log_of(rows: pl.LazyFrame, period: timedelta, delay: timedelta) -> Log:
    times, labels = rows.select(pl.col(TIME).to_physical(), pl.col(LABEL).cast(pl.Int8)).collect()
    return Log.of(times.to_numpy(), labels.to_numpy(), period, delay)


def _hasher(rows: pl.LazyFrame) -> HashesOf:
    @lru_cache(MOST_IDS)
    def hashes_of_input(name: str) -> np.ndarray:
        return np.concatenate([hash_column(batch[name]) for batch in rows.select(name).collect_batches()])

    return lambda key: key_hashes([hashes_of_input(name) for name in key])
