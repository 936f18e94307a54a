"""Each view's checked, typed copy of its source, which is what Feast reads."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from ...infra.storage import staged
from ...infra.workspace import Workspace
from ..checks import Check, CheckResult, refusal, source_checks
from ..settings import View
from ..sources.columns import INSTANT, TIME, view_columns
from ..sources.files import fingerprint, list_files
from ..sources.reading import SourceFile
from ..sources.snapshot import FILE, scan_snapshot, take_snapshot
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
    files = list_files(view.source, workspace.root)
    content = fingerprint(files)
    if content == snapshot_fingerprint(workspace, name, view):
        return []
    from ..expectations import judge

    with tempfile.TemporaryDirectory(dir=workspace.folder("scratch")) as scratch:
        folder = Path(scratch) / "rows"
        profile = take_snapshot(
            [SourceFile(f, view.source) for f in files], view_columns(view), folder, view.source.path
        )
        checks = list(source_checks(profile))
        if profile.rows and not view.timestamp:
            checks.append(_unique_keys(scan_snapshot(folder), view))
        results = judge(checks)
        if not refusal(results):
            rows = scan_snapshot(folder).drop(FILE)
            if not view.timestamp:
                rows = rows.with_columns(pl.lit(ALWAYS, INSTANT).alias(TIME))
            with staged(snapshot_path(workspace, name, view)) as draft:
                rows.sink_parquet(draft, compression="lz4", metadata={"fingerprint": content})
    return results


def _unique_keys(rows: pl.LazyFrame, view: View) -> Check:
    keys = rows.select(view.entity).drop_nulls().collect()
    repeated = keys.filter(keys.is_duplicated()).unique(maintain_order=True)
    explanation = (
        f"{view.source.path}: {', '.join(view.entity)} is not unique ({len(repeated):,} keys repeat, first "
        f"{', '.join(repeated.row(0)) if len(repeated) else ''}). Keep one row per key, or give the view a timestamp."
    )
    return Check(view.source.path, "repeated keys", ", ".join(view.entity), len(repeated), None, 0, explanation)
