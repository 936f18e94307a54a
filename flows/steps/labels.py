"""Gives a snapshot's rows their final labels, where those are not simply a column."""

import shutil
from pathlib import Path

import polars as pl

from ...features.labels import clicks_from_log, is_long, merge_memberships, with_non_members
from ...features.settings import LabelLog
from ...features.sources.columns import GROUP, ROW_ID
from ...features.sources.reading import BATCH_ROWS
from ...features.sources.snapshot import scan_snapshot, write_batch
from ...features.store.snapshots import scan_view
from .run import OpenRun


def settle_labels(run: OpenRun, folder: Path, log: Path, is_source: bool) -> None:
    """Rewrites the snapshot in `folder`, if need be. `log` is the snapshot of the label log, if there is one."""
    table, rows = run.table, scan_snapshot(folder)
    if isinstance(table.label, LabelLog):
        labelled = pl.concat(
            [rows, clicks_from_log(rows, scan_snapshot(log), table.label).to_frame().lazy()], how="horizontal"
        )
    elif is_long(rows, table, run.views):
        labelled = merge_memberships(rows)
    elif table.label_entities:
        labelled = rows
    else:
        return
    if table.label_entities and is_source:
        view = run.project.settings.features[table.label_entities]
        labelled = with_non_members(
            labelled, scan_view(run.workspace, table.label_entities, view), view.entity, table.source.path
        )
        copies = ((GROUP, table.group), (ROW_ID, table.row_id))
        labelled = labelled.with_columns(pl.col(name).alias(target) for target, name in copies if name in view.entity)
    (draft := folder.with_suffix(".labelled")).mkdir()
    for number, frame in enumerate(labelled.collect_batches(chunk_size=BATCH_ROWS)):
        write_batch(frame, draft, number)
    shutil.rmtree(folder)
    draft.rename(folder)
