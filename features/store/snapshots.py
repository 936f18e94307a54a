"""Each view's snapshot: the checked, typed copy of its source, in one Parquet file, which is what Feast reads."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import polars as pl

from ...infra import progress
from ...infra.errors import DataRefused
from ...infra.registry import Registry
from ...infra.storage import staged
from ...infra.workspace import Workspace
from ..labels import first_events, log_columns
from ..settings import LabelLog, Source, View
from ..sources.columns import TIME, Column, known_at, view_columns
from ..sources.derivation import Derivation
from ..sources.file_formats.stored_file import LINE
from ..sources.periods import Period
from ..sources.places.errors import SourceUnavailable
from ..sources.places.listing import fingerprint, list_files, list_source
from ..sources.places.reads import read_once
from ..sources.reading import SourceFile
from ..sources.snapshot import FILE, scan_snapshot, take_snapshot
from ..validation.checks import Check, CheckResult, refusal, source_checks
from ..validation.strays import CLOCK_SLACK
from ..validation.suites import save_suite
from ..validation.times import age_check, newest_meant_time
from ..values.times import INSTANT
from .online import view_id
from .view_checks import LoggedEvents, ViewData, ViewHistory, judge_view, predecessor_of, record_results, refuse_view

ALWAYS = datetime(1, 1, 3, tzinfo=UTC)  # the time of a static view's rows
_ROW_SELECTION = {"sql", "where", "derive", "rename"}  # the keys of a source that decide which entities it has


@dataclass(frozen=True)
class SnapshotOrigin:
    """What a snapshot was made from. It is stored in the Parquet file's metadata."""

    fingerprint: str | None  # of the source's files and the view's expectations
    read_at: float  # when the source was read, in seconds since 1970. It is 0 for local files.
    derivation: Derivation | None  # snapshots of the first release have none

    @classmethod
    def read(cls, path: Path) -> Self | None:
        if not path.exists():
            return None
        with path.open("rb") as file:  # Polars would take a path for a glob
            metadata = pl.read_parquet_metadata(file)
        derivation = metadata.get("derivation")
        return cls(
            fingerprint=metadata.get("fingerprint"),
            read_at=float(metadata.get("read_at", 0)),
            derivation=Derivation.model_validate_json(derivation) if derivation else None,
        )

    def as_metadata(self) -> dict[str, str]:
        assert self.fingerprint and self.derivation
        derivation = self.derivation.model_dump_json()
        return {"fingerprint": self.fingerprint, "read_at": str(self.read_at), "derivation": derivation}


def snapshot_path(workspace: Workspace, name: str, view: View) -> Path:
    return workspace.folder("feast", "views") / f"{view_id(name, view)}.parquet"


def scan_view(workspace: Workspace, name: str, view: View) -> pl.LazyFrame:
    return pl.scan_parquet(snapshot_path(workspace, name, view), glob=False, hive_partitioning=False)


def newest_in_view(workspace: Workspace, name: str, view: View) -> datetime | None:
    """Give the newest time in a view's snapshot, or None if it has no snapshot or no timestamp."""
    if not view.timestamp or not snapshot_path(workspace, name, view).exists():
        return None
    # A snapshot of the first release may hold future times, which were not refused then.
    plausible = pl.col(TIME).filter(pl.col(TIME) <= datetime.now(UTC) + CLOCK_SLACK)
    return scan_view(workspace, name, view).select(plausible.max()).collect().item()


@read_once()
def refresh_snapshot(workspace: Workspace, name: str, view: View, present: datetime | None = None) -> list[CheckResult]:
    """Read and check the view's source if it has changed, and give the results. Otherwise give none.

    Refused data never replaces the snapshot. With a `present`, new data must also meet its `max_age`.
    """
    if view.source is None:
        return []
    listings = [list_source(source, workspace.root) for source in view.sources]
    paths = [path for listing in listings for path in listing.files]
    new_fingerprint = fingerprint(paths, repr(view.expectations).encode())
    read_at = min((listing.read_at for listing in listings if listing.read_at), default=0)

    target = snapshot_path(workspace, name, view)
    stored = SnapshotOrigin.read(target)
    if stored and stored.fingerprint == new_fingerprint:
        return []
    if stored and 0 < read_at < stored.read_at <= time.time():
        return []  # a long run must not undo a refresh that has happened since its own read

    registry = Registry(workspace)
    with tempfile.TemporaryDirectory(dir=workspace.folder("scratch")) as scratch:
        data, results = _read_view(workspace, view, _derivation(view.source, stored), Path(scratch))
        if data:
            results += judge_view(registry, name, view, data, _history(workspace, registry, name, view), present)
        record_results(registry, name, view, results)
        if data and not refusal(results):
            origin = SnapshotOrigin(fingerprint=new_fingerprint, read_at=read_at, derivation=data.files[0].derivation)
            with staged(target) as draft:
                _rows_to_store(view, data).sink_parquet(draft, compression="lz4", metadata=origin.as_metadata())
    save_suite(workspace, "features", name, results, run=view_id(name, view))
    return results


def ensure_snapshot(
    workspace: Workspace, name: str, view: View, fresh: bool = False, present: datetime | None = None
) -> None:
    """Refresh a view's snapshot, and raise if its source is refused or unavailable.

    Unless the snapshot must be `fresh`, an earlier one will do then, and the user is told so.
    """
    try:
        refuse_view(name, refresh_snapshot(workspace, name, view, present))
    except (DataRefused, SourceUnavailable) as error:
        if fresh or not snapshot_path(workspace, name, view).exists():
            raise
        progress.say(f'View "{name}" keeps its last accepted data. {error}', "yellow")


def view_age_checks(workspace: Workspace, name: str, view: View, present: datetime) -> list[Check]:
    """Make the checks of `max_age`, for the snapshot and the label logs. Data that does not change still grows old."""
    checks = []
    if view.source and view.source.max_age and view.timestamp:
        newest = newest_in_view(workspace, name, view)
        if newest:
            checks.append(age_check(view.source, view.timestamp, newest, present))
    for log in _label_logs(view).values():
        if log.source.max_age:
            files = [SourceFile(path, log.source) for path in list_files(log.source, workspace.root)]
            newest = newest_meant_time(workspace, files, log.timestamp, present)
            if newest:
                checks.append(age_check(log.source, log.timestamp, newest, present))
    return checks


def _label_logs(view: View) -> dict[str, LabelLog]:
    return {column: label.log for column, label in view.labels.items() if label.log}


def _derivation(source: Source, stored: SnapshotOrigin | None) -> Derivation:
    """Keep the types in which the last snapshot's SQL saw its columns, so that models keep getting keys they know."""
    if stored and stored.derivation:
        return stored.derivation
    is_from_first_release = stored is not None
    return Derivation.of(source, is_typed_by_values=is_from_first_release)


def _read_view(
    workspace: Workspace, view: View, derivation: Derivation, scratch: Path
) -> tuple[ViewData | None, list[CheckResult]]:
    """Copy a view's source and label logs into a folder, and judge their structure. Give no data if that fails."""
    from ..validation.expectations import judge

    assert view.source
    rows_folder = scratch / "rows"
    files, checks = _copy_source(workspace, view.source, view_columns(view), derivation, rows_folder)
    logs = _label_logs(view)
    log_folders = {column: scratch / f"log-{index}" for index, column in enumerate(logs)}
    log_files = {}
    for column, log in logs.items():
        log_files[column], log_checks = _copy_source(
            workspace, log.source, log_columns(log), Derivation.of(log.source), log_folders[column]
        )
        checks += log_checks

    results = judge(checks)
    if refusal(results):
        return None, results
    events = {
        column: LoggedEvents(log, log_files[column], scan_snapshot(log_folders[column])) for column, log in logs.items()
    }
    return ViewData(files=files, rows=scan_snapshot(rows_folder), logs=events), results


def _copy_source(
    workspace: Workspace, source: Source, columns: Sequence[Column], derivation: Derivation, folder: Path
) -> tuple[list[SourceFile], list[Check]]:
    """Copy a source into a folder, and give its files and the checks of its structure."""
    paths = list_files(source, workspace.root)
    fitted = SourceFile(paths[0], source, derivation=derivation).fitted_derivation()
    files = [SourceFile(path, source, derivation=fitted) for path in paths]
    summary = take_snapshot(files, columns, folder, source.name, keep=Period(excluded=source.exclude).holds)
    return files, list(source_checks(summary))


def _history(workspace: Workspace, registry: Registry, name: str, view: View) -> ViewHistory:
    """Find the view's last snapshot. An edited view may use its predecessor's, if both select the same rows."""
    predecessor = predecessor_of(registry, name, view)
    definitions = [view]
    if predecessor and _row_selection(predecessor) == _row_selection(view):
        definitions.append(predecessor)
    for definition in definitions:
        if snapshot_path(workspace, name, definition).exists():
            return ViewHistory(rows=scan_view(workspace, name, definition), predecessor=predecessor)
    return ViewHistory(rows=None, predecessor=predecessor)


def _row_selection(view: View) -> dict[str, Any]:
    assert view.source
    return view.source.model_dump(include=_ROW_SELECTION)


def _rows_to_store(view: View, data: ViewData) -> pl.LazyFrame:
    """Add when each logged label came, and give a static view's rows the time that Feast requires."""
    rows = data.rows.drop(FILE, LINE)
    arrivals = [
        first_events(data.rows, events.rows, events.log).alias(known_at(column)) for column, events in data.logs.items()
    ]
    if arrivals:
        rows = pl.concat([rows, pl.LazyFrame(arrivals)], how="horizontal")
    if not view.timestamp:
        rows = rows.with_columns(pl.lit(ALWAYS, INSTANT).alias(TIME))
    return rows
