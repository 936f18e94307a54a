"""Each view's checked, typed copy of its source, which is what Feast reads."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from ...infra import story
from ...infra.errors import DataRefused
from ...infra.registry import Registry
from ...infra.storage import staged
from ...infra.workspace import Workspace
from ..settings import View
from ..sources.columns import INSTANT, TIME, view_columns
from ..sources.files import fingerprint, list_files
from ..sources.periods import Period
from ..sources.reading import LINE, SourceFile
from ..sources.snapshot import FILE, scan_snapshot, take_snapshot
from ..validation.checks import Check, CheckResult, refusal, source_checks
from ..validation.content import judge_content
from .online import view_id

ALWAYS = datetime(1, 1, 3, tzinfo=UTC)  # the time of a static view's rows


def snapshot_path(workspace: Workspace, name: str, view: View) -> Path:
    return workspace.folder("feast", "views") / f"{view_id(name, view)}.parquet"


def snapshot_fingerprint(workspace: Workspace, name: str, view: View) -> str | None:
    path = snapshot_path(workspace, name, view)
    if not path.exists():
        return None
    with path.open("rb") as file:
        return pl.read_parquet_metadata(file)["fingerprint"]


def scan_view(workspace: Workspace, name: str, view: View) -> pl.LazyFrame:
    return pl.scan_parquet(snapshot_path(workspace, name, view), glob=False, hive_partitioning=False)


def refresh_snapshot(workspace: Workspace, name: str, view: View) -> list[CheckResult]:
    """Read the source again if it has changed. Refused data never replaces the last accepted copy."""
    if view.source is None:
        return []
    files = list_files(view.source, workspace.root)
    content = fingerprint(files, repr(view.expectations).encode())
    if content == snapshot_fingerprint(workspace, name, view):
        return []
    from ..validation.expectations import judge

    with tempfile.TemporaryDirectory(dir=workspace.folder("scratch")) as scratch:
        folder = Path(scratch) / "rows"
        sources, columns = [SourceFile(file, view.source) for file in files], view_columns(view)
        profile = take_snapshot(
            sources, columns, folder, view.source.path, keep=Period(excluded=view.source.exclude).holds
        )
        results = judge(list(source_checks(profile)))
        if not refusal(results):
            rows = scan_snapshot(folder)
            checks = [] if view.timestamp else [_unique_keys(rows, view, profile.name)]
            results += judge_content(
                Registry(workspace), f"view {view_id(name, view)}", view, sources, rows, columns, True, checks
            )
        if not refusal(results):
            rows = scan_snapshot(folder).drop(FILE, LINE)
            if not view.timestamp:
                rows = rows.with_columns(pl.lit(ALWAYS, INSTANT).alias(TIME))
            with staged(snapshot_path(workspace, name, view)) as draft:
                rows.sink_parquet(draft, compression="lz4", metadata={"fingerprint": content})
    return results


def ensure_snapshot(workspace: Workspace, name: str, view: View, fresh: bool = False) -> None:
    """Unless it must be `fresh`, a view whose source is now refused keeps its last accepted copy, and says so."""
    try:
        if reason := refusal(refresh_snapshot(workspace, name, view)):
            raise DataRefused(reason)
    except DataRefused as error:
        if fresh or not snapshot_path(workspace, name, view).exists():
            raise
        story.say(f'View "{name}" keeps its last accepted data. {error}', "yellow")


def _unique_keys(rows: pl.LazyFrame, view: View, source: str) -> Check:
    keys = rows.select(view.entity).drop_nulls().collect()
    repeated = keys.filter(keys.is_duplicated()).unique(maintain_order=True)
    explanation = (
        f"{source}: {', '.join(view.entity)} is not unique ({len(repeated):,} keys repeat, first "
        f"{', '.join(repeated.row(0)) if len(repeated) else ''}). Keep one row per key, or give the view a timestamp."
    )
    return Check("repeated keys", ", ".join(view.entity), len(repeated), None, 0, explanation, source)
