"""Measures a stored version on labelled files, whose rows it sees as training saw its own."""

import tempfile
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from ...features.labels import clicks_from_log, is_long, log_columns, merge_memberships
from ...features.settings import LabelLog
from ...features.sources.columns import GROUP, ROW_ID, TIME, Column, table_columns
from ...features.sources.files import list_files
from ...features.sources.places.errors import SourceUnavailable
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
    """Rows whose label may still change are left out, and counted as `rows_left_out`."""
    recipe, files = model.bundle.manifest.recipe, model.source_files(path, to_score=False)
    with tempfile.TemporaryDirectory(dir=model.workspace.folder("scratch")) as folder:
        for number, frame in enumerate(labelled_rows(model, files)):
            write_batch(frame, Path(folder), number)
        if not any(Path(folder).iterdir()):
            raise DataRefused(f"{path}: a header, but no rows.")
        rows, counts = scan_snapshot(Path(folder)), {}
        if cut := _mature_until(model, files):
            total = count_rows(rows)
            rows = rows.filter(pl.col(TIME) <= cut)
            counts["rows_left_out"] = total - count_rows(rows)
            if counts["rows_left_out"] == total:
                raise DataRefused(
                    f"{path}: the labels of all {total:,} rows may still change, since they are after "
                    f"{cut:%F %T} UTC. Evaluate on older rows, or wait for their labels."
                )
        if is_long(rows, recipe.table, recipe.views):
            rows = merge_memberships(rows)
        return evaluate(model.bundle, rows).metrics | counts


def labelled_rows(model: Model, files: Sequence[SourceFile]) -> Iterator[pl.DataFrame]:
    """Give typed rows with their labels and features."""
    label = model.bundle.manifest.recipe.table.label
    log = label if isinstance(label, LabelLog) else None
    keys = log_columns(log) if log else []
    events = [frame.lazy() for file in _log_files(model) for frame in file.strictly_typed(keys)]
    if log and not events:
        raise DataRefused(f"{log.source.name}: the label log has no rows.")
    with model.features.held_still() as features:
        for file in files:
            for frame in file.strictly_typed(_columns(model, file) + keys[:-1]):
                labels = [clicks_from_log(frame.lazy(), pl.concat(events), log)] if log else []
                yield features.add_to(frame.with_columns(labels))


def _columns(model: Model, file: SourceFile) -> list[Column]:
    """A file may lack the group and the row id. It may lack the time only where nothing depends on it."""
    recipe = model.bundle.manifest.recipe
    table, dispensable = recipe.table, {GROUP, ROW_ID}
    changes_over_time = any(view.timestamp or view.feast for view in recipe.views.values())
    if table.label_column and not table.label_delay and not changes_over_time:
        dispensable.add(TIME)
    columns = table_columns(table, recipe.views)
    return [column for column in columns if column.target not in dispensable or not file.lacks(column)]


def _log_files(model: Model) -> list[SourceFile]:
    log = model.bundle.manifest.recipe.table.label
    if not isinstance(log, LabelLog):
        return []
    return [SourceFile(file, log.source) for file in list_files(log.source, model.workspace.root)]


def _mature_until(model: Model, files: Sequence[SourceFile]) -> datetime | None:
    """Give the time of the newest row whose label is final, counted from the last that is known of labels."""
    table = model.bundle.manifest.recipe.table
    if isinstance(table.label, LabelLog):
        delay, timestamp, witnesses = table.label.within, table.label.timestamp, _log_files(model)
    elif table.label_delay and table.timestamp:
        delay, timestamp, witnesses = table.label_delay, table.timestamp, _whole_source(model, files)
    else:
        return None
    known = newest_meant_time(model.workspace, witnesses, timestamp) or datetime.now(UTC)
    return min(known, datetime.now(UTC)) - delay


def _whole_source(model: Model, files: Sequence[SourceFile]) -> Sequence[SourceFile]:
    """Files of the model's own source have labels that are as recent as its newest row. Others speak for themselves."""
    source = model.bundle.manifest.recipe.table.source
    if source.sql:  # a query has no files that could be the ones evaluated
        return files
    try:
        own = list_files(source, model.workspace.root)
    except DataRefused, SourceUnavailable:
        return files
    if {file.path.resolve() for file in files} <= {path.resolve() for path in own}:
        return [SourceFile(path, source) for path in own]
    return files
