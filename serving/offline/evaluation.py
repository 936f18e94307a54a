"""Measures a stored version on labelled files, whose rows it sees as training saw its own."""

import tempfile
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from ...features.labels import clicks_from_log, is_long, log_columns, merge_memberships
from ...features.settings import LabelLog
from ...features.sources.columns import GROUP, ROW_ID, TIME, Column, log_key_columns, training_columns
from ...features.sources.places.errors import SourceUnavailable
from ...features.sources.places.listing import list_files
from ...features.sources.places.reads import read_once
from ...features.sources.reading import SourceFile
from ...features.sources.snapshot import count_rows, scan_snapshot, write_batch
from ...features.validation.times import newest_meant_time
from ...infra.errors import DataRefused
from ...infra.registry import Metrics
from ...trainers.evaluation import evaluate
from .model import Model


@read_once()
def evaluate_files(model: Model, path: str) -> Metrics:
    """Compute the metrics. Rows whose label may still change are left out, and counted as `rows_left_out`."""
    files = model.source_files(path, to_score=False)
    with tempfile.TemporaryDirectory(dir=model.workspace.folder("scratch")) as scratch:
        snapshot = Path(scratch)
        for number, frame in enumerate(labelled_rows(model, files)):
            write_batch(frame, snapshot, number)
        if not any(snapshot.iterdir()):
            raise DataRefused(f"{path}: a header, but no rows.")
        rows = scan_snapshot(snapshot)

        counts = {}
        if cutoff := _mature_until(model, files):
            total = count_rows(rows)
            rows = rows.filter(pl.col(TIME) <= cutoff)
            mature = count_rows(rows)
            if not mature:
                raise DataRefused(
                    f"{path}: the labels of all {total:,} rows may still change, since they are after "
                    f"{cutoff:%F %T} UTC. Evaluate on older rows, or wait for their labels."
                )
            counts["rows_left_out"] = total - mature
        counts |= _count_old_rows(model, rows)
        if is_long(rows, model.recipe.table, model.recipe.views):
            rows = merge_memberships(rows)
        return evaluate(model.bundle, rows).metrics | counts


def _count_old_rows(model: Model, rows: pl.LazyFrame) -> dict[str, int]:
    """Count the rows that are no newer than what the version has learnt. Rows that it has learnt flatter it."""
    newest_learnt = model.recipe.split.newest_learnt
    if not newest_learnt or TIME not in rows.collect_schema():
        return {}
    count = count_rows(rows.filter(pl.col(TIME) <= newest_learnt))
    return {"rows_in_training_period": count} if count else {}


def labelled_rows(model: Model, files: Sequence[SourceFile]) -> Iterator[pl.DataFrame]:
    """Give typed rows with their labels and features."""
    log = model.recipe.table.label_log
    log_keys = log_key_columns(log) if log else []
    events = _read_events(model, log) if log else None
    with model.features.held_still() as features:
        for file in files:
            for frame in file.strictly_typed(_columns_to_read(model, file) + log_keys):
                labels = [clicks_from_log(frame.lazy(), events, log)] if log and events is not None else []
                yield features.add_to(frame.with_columns(labels))


def _columns_to_read(model: Model, file: SourceFile) -> list[Column]:
    """List training's columns. A file may lack the group and the row id, and the time if nothing depends on it."""
    table = model.recipe.table
    views = model.recipe.views
    dispensable = {GROUP, ROW_ID}
    features_change = any(view.timestamp or view.feast for view in views.values())
    if not (table.label_log or table.label_delay or features_change):
        dispensable.add(TIME)
    columns = training_columns(table, views, model.bundle.task.label_kind)
    return [column for column in columns if not (column.target in dispensable and file.lacks(column))]


def _read_events(model: Model, log: LabelLog) -> pl.LazyFrame:
    batches = [frame.lazy() for file in _log_files(model, log) for frame in file.strictly_typed(log_columns(log))]
    if not batches:
        raise DataRefused(f"{log.source.name}: the label log has no rows.")
    return pl.concat(batches)


def _log_files(model: Model, log: LabelLog) -> list[SourceFile]:
    return [SourceFile(file, log.source) for file in list_files(log.source, model.workspace.root)]


def _mature_until(model: Model, files: Sequence[SourceFile]) -> datetime | None:
    """Give the time of the newest row whose label is final, counted from the last that is known of labels."""
    table = model.recipe.table
    if log := table.label_log:
        delay = log.within
        newest = newest_meant_time(model.workspace, _log_files(model, log), log.timestamp)
    elif table.label_delay and table.timestamp:
        delay = table.label_delay
        newest = newest_meant_time(model.workspace, _whole_source(model, files), table.timestamp)
    else:
        return None
    now = datetime.now(UTC)
    return min(newest or now, now) - delay


def _whole_source(model: Model, files: Sequence[SourceFile]) -> Sequence[SourceFile]:
    """Widen files of the model's own source to all of it, since their labels are as recent as its newest row."""
    source = model.recipe.table.source
    if source.sql:  # a query has no files that could be the ones evaluated
        return files
    try:
        source_paths = list_files(source, model.workspace.root)
    except DataRefused, SourceUnavailable:
        return files
    if {file.path.resolve() for file in files} <= {path.resolve() for path in source_paths}:
        return [SourceFile(path, source) for path in source_paths]
    return files
