"""Gives rows the history of their ids, each as a request at that row's time would have seen it."""

from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from ...features.encoding.hashing import hash_column
from ...features.history.choice import choose_keys
from ...features.history.replay import Log, replay
from ...features.history.rule import HistoryRule, Key, columns_of, places_of
from ...features.history.tables import KeyTable, key_hashes, save_tables
from ...features.sources.columns import LABEL, TIME
from .spec import ModelSpec

NIGHTLY = timedelta(days=1)  # for a model that has no schedule
SHORTEST_PERIOD = timedelta(hours=1)
FEWEST_PERIODS = 4  # in the rows, for most of them to have a history


def choose_history(model: ModelSpec, rows: pl.LazyFrame, fitted_until: datetime) -> HistoryRule | None:
    """Choose the ids and pairs to keep a history of, without a look at the holdout. There may be none."""
    table = model.table
    if not table.history or model.task.label_kind != "binary":
        return None
    schedule = model.settings.schedule
    period = max(schedule.usual_gap(), SHORTEST_PERIOD) if schedule else NIGHTLY
    delay = (table.label_log.within if table.label_log else table.label_delay) or timedelta(0)
    rows = rows.filter(pl.col(TIME) <= fitted_until)
    if fitted_until - rows.select(pl.col(TIME).min()).collect().item() < FEWEST_PERIODS * period + delay:
        return None
    names = [name for name in table.categorical if name not in table.training_only]
    keys = choose_keys(_log_of(rows), names, _hasher(rows), period, delay) if names else ()
    return HistoryRule(tracked=keys, period=period, delay=delay) if keys else None


def replay_history(rule: HistoryRule, rows: pl.LazyFrame, folder: Path) -> tuple[pl.LazyFrame, list[KeyTable]]:
    """Give the history's columns for each row, which `folder` keeps, and its tables as of the newest row."""
    log = _log_of(rows)
    hashes_of = _hasher(rows)
    columns = []
    tables = []
    for number, key in enumerate(rule.tracked):
        replayed = replay(log, hashes_of(key), rule.period, rule.delay)
        by_name = {name: replayed.by_row[:, place] for name, place in zip(columns_of(key), places_of(key), strict=True)}
        file = folder / f"{number}.parquet"
        pl.DataFrame(by_name).write_parquet(file, compression="lz4")
        columns.append(pl.scan_parquet(file, glob=False, hive_partitioning=False).cast(pl.Float64))
        tables.append(KeyTable(replayed.keys, replayed.by_key[:, places_of(key)]))
    return pl.concat(columns, how="horizontal"), tables


def with_history(rule: HistoryRule, rows: pl.LazyFrame, learnt_until: datetime, file: Path) -> pl.LazyFrame:
    """Add the history's columns to a run's rows, and save in `file` the tables that its version will serve."""
    columns, tables = replay_history(rule, rows, file.parent)
    if rows.select(pl.col(TIME).max() > learnt_until).collect().item():  # the holdout is not to be learnt
        folder = file.parent / "learnt"
        folder.mkdir()
        _, tables = replay_history(rule, rows.filter(pl.col(TIME) <= learnt_until), folder)
    save_tables(tables, file)
    return pl.concat([rows, columns], how="horizontal")


def _log_of(rows: pl.LazyFrame) -> Log:
    times, labels = rows.select(pl.col(TIME).to_physical(), pl.col(LABEL).cast(pl.Int8)).collect()
    return Log.of(times.to_numpy(), labels.to_numpy())


def _hasher(rows: pl.LazyFrame) -> Callable[[Key], np.ndarray]:
    def hashes_of_input(name: str) -> np.ndarray:
        return np.concatenate([hash_column(batch[name]) for batch in rows.select(name).collect_batches()])

    return lambda key: key_hashes([hashes_of_input(name) for name in key])
