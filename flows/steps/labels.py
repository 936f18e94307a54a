"""Gives a snapshot's rows their final labels, where those are not simply a column."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from ...features.labels import clicks_from_log, is_long, merge_memberships, with_non_members
from ...features.settings import LabelLog
from ...features.sources.columns import GROUP, ROW_ID, Column, keys
from ...features.sources.parquet import BATCH_ROWS
from ...features.sources.snapshot import FILE, scan_snapshot, write_batch
from ...features.sources.stored_file import LINE
from .scratch import Scratch
from .spec import ModelSpec


def settle_labels(
    model: ModelSpec, scratch: Scratch, folder: Path, log: Path, extra: Sequence[Column], *, is_source: bool
) -> None:
    """Rewrites the snapshot in `folder`, if need be. `log` is the snapshot of the label log, if there is one.

    The `extra` columns, which are read for other purposes than training, have no say in which rows are one example.
    """
    table, rows = model.table, scan_snapshot(folder)
    if isinstance(table.label, LabelLog):
        labelled = pl.concat(
            [rows, clicks_from_log(rows, scan_snapshot(log), table.label).to_frame().lazy()], how="horizontal"
        )
    elif is_long(rows, table, model.views):
        targets = [column.target for column in extra]
        labelled = merge_memberships(rows.drop(targets))
        labelled = labelled.join(rows.select(FILE, LINE, *targets), on=[FILE, LINE], how="left", maintain_order="left")
    elif table.label_entities:
        labelled = rows
    else:
        return
    if table.label_entities and is_source:
        view = model.project.settings.features[table.label_entities]
        labelled = with_non_members(
            labelled, scratch.pinned_views.scan(table.label_entities, view), view.entity, table.source.name
        )
        copies = {GROUP: table.group, ROW_ID: table.row_id}
        copies |= {column.target: column.name for column in extra if column.convert is keys}
        labelled = labelled.with_columns(
            pl.coalesce(target, name) for target, name in copies.items() if name in view.entity
        )
    (draft := folder.with_suffix(".labelled")).mkdir()
    for number, frame in enumerate(labelled.collect_batches(chunk_size=BATCH_ROWS)):
        write_batch(frame, draft, number)
    shutil.rmtree(folder)
    draft.rename(folder)
