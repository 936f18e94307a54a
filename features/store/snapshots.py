"""Each view's checked, typed copy of its source, which is what Feast reads."""

import tempfile
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from ...infra import progress
from ...infra.errors import DataRefused
from ...infra.registry import Registry
from ...infra.storage import staged
from ...infra.workspace import Workspace
from ..labels import first_events, log_columns
from ..settings import Source, View
from ..sources.columns import INSTANT, TIME, Column, known_at, view_columns
from ..sources.derivation import Derivation
from ..sources.files import fingerprint, list_files, list_source
from ..sources.periods import Period
from ..sources.places.errors import SourceUnavailable
from ..sources.places.reads import read_once
from ..sources.reading import SourceFile
from ..sources.snapshot import FILE, scan_snapshot, take_snapshot
from ..sources.stored_file import LINE
from ..validation.checks import Check, CheckResult, refusal, source_checks
from ..validation.strays import CLOCK_SLACK
from ..validation.times import age_check, newest_meant_time
from .online import view_id
from .view_checks import Earlier, LoggedEvents, judge_view, predecessor_of, record_results, refuse_view

ALWAYS = datetime(1, 1, 3, tzinfo=UTC)  # the time of a static view's rows


def snapshot_path(workspace: Workspace, name: str, view: View) -> Path:
    return workspace.folder("feast", "views") / f"{view_id(name, view)}.parquet"


def snapshot_fingerprint(workspace: Workspace, name: str, view: View) -> str | None:
    return _metadata(workspace, name, view).get("fingerprint")


def _metadata(workspace: Workspace, name: str, view: View) -> dict[str, str]:
    path = snapshot_path(workspace, name, view)
    if not path.exists():
        return {}
    with path.open("rb") as file:
        return pl.read_parquet_metadata(file)


def scan_view(workspace: Workspace, name: str, view: View) -> pl.LazyFrame:
    return pl.scan_parquet(snapshot_path(workspace, name, view), glob=False, hive_partitioning=False)


def newest_in_view(workspace: Workspace, name: str, view: View) -> datetime | None:
    """Give the newest time in a view's last accepted copy."""
    if not view.timestamp or not snapshot_path(workspace, name, view).exists():
        return None
    # A copy may have been stored before times were checked.
    meant = pl.col(TIME).filter(pl.col(TIME) <= datetime.now(UTC) + CLOCK_SLACK)
    return scan_view(workspace, name, view).select(meant.max()).collect().item()


@read_once()
def refresh_snapshot(workspace: Workspace, name: str, view: View, present: datetime | None = None) -> list[CheckResult]:
    """Read the source again if it has changed. Refused data never replaces the last accepted copy.

    New data is held to its `max_age` if the `present` is given.
    """
    if view.source is None:
        return []
    listings = [list_source(source, workspace.root) for source in view.sources]
    content = fingerprint([path for listing in listings for path in listing.files], repr(view.expectations).encode())
    stored = _metadata(workspace, name, view)
    if content == stored.get("fingerprint"):
        return []
    read_at = min((listing.read_at for listing in listings if listing.read_at), default=0)
    # A long run must not undo a refresh that has happened since its own read.
    if 0 < read_at < float(stored.get("read_at", 0)) <= time.time():
        return []
    from ..validation.expectations import judge

    registry = Registry(workspace)
    logs = {column: label.log for column, label in view.labels.items() if label.log}
    with tempfile.TemporaryDirectory(dir=workspace.folder("scratch")) as scratch:
        folder = Path(scratch) / "rows"
        files, checks = _read(workspace, view.source, view_columns(view), folder, _derivation(view.source, stored))
        log_folders = {column: Path(scratch) / f"log-{index}" for index, column in enumerate(logs)}
        log_files = {}
        for column, log in logs.items():
            log_files[column], log_checks = _read(
                workspace, log.source, log_columns(log), log_folders[column], Derivation.of(log.source)
            )
            checks += log_checks
        results = judge(checks)
        if refusal(results):
            record_results(registry, name, view, results)
            return results
        rows = scan_snapshot(folder)
        events = {
            column: LoggedEvents(log, log_files[column], scan_snapshot(log_folders[column]))
            for column, log in logs.items()
        }
        earlier = _earlier(workspace, registry, name, view)
        results += judge_view(
            registry, name, view, files, rows, logs=[*events.values()], earlier=earlier, present=present
        )
        record_results(registry, name, view, results)
        if not refusal(results):
            arrivals = [first_events(rows, own.rows, own.log).alias(known_at(column)) for column, own in events.items()]
            rows = rows.drop(FILE, LINE)
            if arrivals:
                rows = pl.concat([rows, pl.LazyFrame(arrivals)], how="horizontal")
            if not view.timestamp:
                rows = rows.with_columns(pl.lit(ALWAYS, INSTANT).alias(TIME))
            with staged(snapshot_path(workspace, name, view)) as draft:
                assert files[0].derivation
                derivation = files[0].derivation.model_dump_json()
                metadata = {"fingerprint": content, "read_at": str(read_at), "derivation": derivation}
                rows.sink_parquet(draft, compression="lz4", metadata=metadata)
    return results


def ensure_snapshot(
    workspace: Workspace, name: str, view: View, fresh: bool = False, present: datetime | None = None
) -> None:
    """Unless it must be `fresh`, a view whose source is refused or unavailable keeps its last copy, and says so."""
    try:
        refuse_view(name, refresh_snapshot(workspace, name, view, present))
    except (DataRefused, SourceUnavailable) as error:
        if fresh or not snapshot_path(workspace, name, view).exists():
            raise
        progress.say(f'View "{name}" keeps its last accepted data. {error}', "yellow")


def view_age_checks(workspace: Workspace, name: str, view: View, present: datetime) -> list[Check]:
    """Hold the last accepted copy and the label logs to their `max_age`. Data that does not change still grows old."""
    checks = []
    if view.source and view.source.max_age and view.timestamp and (newest := newest_in_view(workspace, name, view)):
        checks.append(age_check(view.source, view.timestamp, newest, present))
    for log in (label.log for label in view.labels.values() if label.log and label.log.source.max_age):
        files = [SourceFile(path, log.source) for path in list_files(log.source, workspace.root)]
        if newest := newest_meant_time(workspace, files, log.timestamp, present):
            checks.append(age_check(log.source, log.timestamp, newest, present))
    return checks


def _derivation(source: Source, stored: dict[str, str]) -> Derivation:
    """Keep the types in which the last copy's SQL saw its columns, so that models go on getting the keys they know."""
    if "derivation" in stored:
        return Derivation.model_validate_json(stored["derivation"])
    is_from_first_release = bool(stored)
    return Derivation.of(source, is_typed_by_values=is_from_first_release)


def _read(
    workspace: Workspace, source: Source, columns: Sequence[Column], folder: Path, derivation: Derivation
) -> tuple[list[SourceFile], list[Check]]:
    """Copy a source into a folder, and give its files and the checks of its structure."""
    paths = list_files(source, workspace.root)
    fitted = SourceFile(paths[0], source, derivation=derivation).fitted_derivation()
    files = [SourceFile(path, source, derivation=fitted) for path in paths]
    profile = take_snapshot(files, columns, folder, source.name, keep=Period(excluded=source.exclude).holds)
    return files, list(source_checks(profile))


def _earlier(workspace: Workspace, registry: Registry, name: str, view: View) -> Earlier:
    predecessor = predecessor_of(registry, name, view)
    candidates = [view]
    if predecessor and predecessor.source and view.source:
        filtering = {"sql", "where", "derive", "rename"}
        if predecessor.source.model_dump(include=filtering) == view.source.model_dump(include=filtering):
            candidates.append(predecessor)
    copies = [scan_view(workspace, name, own) for own in candidates if snapshot_path(workspace, name, own).exists()]
    return Earlier(rows=copies[0] if copies else None, predecessor=predecessor)
