"""Gives a snapshot's rows their final labels, where those are not simply a column."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from ...features.labels import clicks_from_log, is_long, merge_memberships, with_non_members
from ...features.sources.columns import GROUP, ROW_ID, Column, keys
from ...features.sources.file_formats.parquet import BATCH_ROWS
from ...features.sources.file_formats.stored_file import LINE
from ...features.sources.snapshot import FILE, scan_snapshot, write_batch
from .scratch import Scratch
from .spec import ModelSpec


def settle_labels(
    model: ModelSpec, scratch: Scratch, folder: Path, log: Path, extra: Sequence[Column], *, is_source: bool
) -> None:
    """Rewrite the snapshot in `folder`, if need be. `log` is the snapshot of the label log, if there is one.

    The `extra` columns, which are read for other purposes than training, have no say in which rows are one example.
    """
    table = model.table
    rows = scan_snapshot(folder)
    if model.table.label_log:
        clicks = clicks_from_log(rows, scan_snapshot(log), model.table.label_log)
        labelled = pl.concat([rows, clicks.to_frame().lazy()], how="horizontal")
    elif is_long(rows, table, model.views):
        targets = [column.target for column in extra]
        merged = merge_memberships(rows.drop(targets))
        labelled = merged.join(rows.select(FILE, LINE, *targets), on=[FILE, LINE], how="left", maintain_order="left")
    elif table.label_entities:
        labelled = rows
    else:
        return
    if table.label_entities and is_source:
        labelled = _with_all_entities(model, scratch, labelled, table.label_entities, extra)

    draft = folder.with_suffix(".labelled")
    draft.mkdir()
    for number, frame in enumerate(labelled.collect_batches(chunk_size=BATCH_ROWS)):
        write_batch(frame, draft, number)
    shutil.rmtree(folder)
    draft.rename(folder)


def _with_all_entities(
    model: ModelSpec, scratch: Scratch, rows: pl.LazyFrame, view_name: str, extra: Sequence[Column]
) -> pl.LazyFrame:
    """Add a row without labels for each of a view's entities that the source lacks."""
    view = model.views_read[view_name]
    entities = scratch.pinned_views.scan(view_name, view)
    rows = with_non_members(rows, entities, view.entity, model.table.source.name)
    # The added rows have only the entity's key, so the columns that copy it are filled from that.
    copies = {GROUP: model.table.group, ROW_ID: model.table.row_id}
    copies |= {column.target: column.name for column in extra if column.convert is keys}
    return rows.with_columns(pl.coalesce(target, name) for target, name in copies.items() if name in view.entity)
