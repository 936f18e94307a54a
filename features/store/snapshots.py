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
from ..validation.strays import CLOCK_SLACK
from ..validation.times import age_check
from .online import view_id
from .view_checks import Earlier, judge_view, predecessor_of, record_results, refuse_view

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


def newest_in_view(workspace: Workspace, name: str, view: View) -> datetime | None:
    """Give the newest time in a view's last accepted copy."""
    if not view.timestamp or not snapshot_path(workspace, name, view).exists():
        return None
    # A copy may have been stored before times were checked.
    meant = pl.col(TIME).filter(pl.col(TIME) <= datetime.now(UTC) + CLOCK_SLACK)
    return scan_view(workspace, name, view).select(meant.max()).collect().item()


def refresh_snapshot(workspace: Workspace, name: str, view: View, present: datetime | None = None) -> list[CheckResult]:
    """Read the source again if it has changed. Refused data never replaces the last accepted copy.

    New data is held to its `max_age` if the `present` is given.
    """
    if view.source is None:
        return []
    files = list_files(view.source, workspace.root)
    content = fingerprint(files, repr(view.expectations).encode())
    if content == snapshot_fingerprint(workspace, name, view):
        return []
    from ..validation.expectations import judge

    registry = Registry(workspace)
    with tempfile.TemporaryDirectory(dir=workspace.folder("scratch")) as scratch:
        folder = Path(scratch) / "rows"
        sources, columns = [SourceFile(file, view.source) for file in files], view_columns(view)
        profile = take_snapshot(
            sources, columns, folder, view.source.path, keep=Period(excluded=view.source.exclude).holds
        )
        results = judge(list(source_checks(profile)))
        if not refusal(results):
            earlier = _earlier(workspace, registry, name, view)
            rows = scan_snapshot(folder)
            results += judge_view(registry, name, view, sources, rows, earlier=earlier, present=present)
        record_results(registry, name, view, results)
        if not refusal(results):
            rows = scan_snapshot(folder).drop(FILE, LINE)
            if not view.timestamp:
                rows = rows.with_columns(pl.lit(ALWAYS, INSTANT).alias(TIME))
            with staged(snapshot_path(workspace, name, view)) as draft:
                rows.sink_parquet(draft, compression="lz4", metadata={"fingerprint": content})
    return results


def ensure_snapshot(
    workspace: Workspace, name: str, view: View, fresh: bool = False, present: datetime | None = None
) -> None:
    """Unless it must be `fresh`, a view whose source is now refused keeps its last accepted copy, and says so."""
    try:
        refuse_view(name, refresh_snapshot(workspace, name, view, present))
    except DataRefused as error:
        if fresh or not snapshot_path(workspace, name, view).exists():
            raise
        story.say(f'View "{name}" keeps its last accepted data. {error}', "yellow")


def view_age_checks(workspace: Workspace, name: str, view: View, present: datetime) -> list[Check]:
    """Hold the last accepted copy to its `max_age`, since data that does not change still grows old."""
    newest = newest_in_view(workspace, name, view) if view.source and view.source.max_age else None
    if not (newest and view.source and view.timestamp):
        return []
    return [age_check(view.source, view.timestamp, newest, present)]


def _earlier(workspace: Workspace, registry: Registry, name: str, view: View) -> Earlier:
    predecessor = predecessor_of(registry, name, view)
    candidates = [view]
    if predecessor and predecessor.source and view.source:
        filtering = {"where", "derive", "rename"}
        if predecessor.source.model_dump(include=filtering) == view.source.model_dump(include=filtering):
            candidates.append(predecessor)
    copies = [scan_view(workspace, name, own) for own in candidates if snapshot_path(workspace, name, own).exists()]
    return Earlier(rows=copies[0] if copies else None, predecessor=predecessor)
