"""The checks of when a model's rows and labels came: stray times, missing days, silent hours and age."""

from collections.abc import Iterator, Mapping
from datetime import date, datetime
from functools import partial
from pathlib import Path

import polars as pl

from ...features.labels import usual_delay
from ...features.settings import LabelLog
from ...features.sources.columns import LABEL, log_key_columns
from ...features.sources.periods import HOUR_US, Period, census_of_files, census_of_rows, instant, microseconds
from ...features.sources.reading import SourceFile
from ...features.sources.snapshot import scan_snapshot
from ...features.splits import TRAINING
from ...features.store.snapshots import view_age_checks
from ...features.validation.checks import Check
from ...features.validation.silences import Silences, events_by_hour
from ...features.validation.times import Times, age_check, rows_by_day
from ..project.listings import list_events
from ..project.present import newest_of, present_apart_from_data, present_of_run, record_checked_newest
from .sources import listed_training_files, log_files, newest_event, source_listing
from .spec import ModelSpec


class TimeChecks:
    """For a model with well-formed snapshots. A model without a timestamp gets no checks."""

    def __init__(
        self,
        model: ModelSpec,
        period: Period,
        files: Mapping[int, list[SourceFile]],
        folders: Mapping[int, Path],
        log_folder: Path,
    ) -> None:
        self._model = model
        self._period = period
        self._folders = folders
        self._log_folder = log_folder
        self._parts: dict[int, Times] = {}
        self._log: Times | None = None
        self._log_since: datetime | None = None
        self._silences: Silences | None = None
        table, registry = model.table, model.registry
        if not table.timestamp:
            return
        for part, own in files.items():
            if part == TRAINING and (period.start or period.end or period.excluded != table.source.exclude):
                own = listed_training_files(model, period)  # the snapshot lacks some times
                census = census_of_files(own, table.timestamp, model.workspace.folder("file-times"))
            else:
                census = census_of_rows(scan_snapshot(folders[part]))
            since = source_listing(model, period).since if part == TRAINING and period.start else None
            self._parts[part] = Times(
                registry, own[0].source, table.timestamp, own, census, can_exclude=part == TRAINING, read_since=since
            )
        if isinstance(log := table.label, LabelLog):
            census = census_of_rows(scan_snapshot(log_folder))
            self._log = Times(registry, log.source, log.timestamp, log_files(model, period), census)
            self._log_since = list_events(model.project, table, log, period.start).since
            self._silences = Silences(registry, model.name, table.source, table.timestamp, log)
        elif table.task == "click":
            self._silences = Silences(registry, model.name, table.source, table.timestamp)

    def stray_checks(self) -> list[Check]:
        present = present_apart_from_data(self._model.project)
        checks = self._log.stray_checks(present, self._period) if self._log else []
        for part, times in self._parts.items():
            checks += times.stray_checks(present, self._period if part == TRAINING else Period())
        return checks

    def absence_checks(self) -> list[Check]:
        if not self._parts:
            return []
        elsewhere: set[date] = set()
        for part, times in self._parts.items():
            if part != TRAINING:
                elsewhere.update(rows_by_day(times.census))
        checks = self._parts[TRAINING].day_checks(self._period, elsewhere)
        if not self._silences:
            return checks
        snapshot = scan_snapshot(self._folders[TRAINING])
        if log := self._silences.log:
            events = scan_snapshot(self._log_folder)
            hourly = events_by_hour(events, [column.target for column in log_key_columns(log)])
            rows = pl.concat(times.census for times in self._parts.values())
            if self._log_since:  # earlier rows would seem to lack their events
                rows = rows.filter(pl.col("hour") >= microseconds(self._log_since) // HOUR_US)
            return checks + self._silences.checks(
                rows, hourly, self._period, partial(usual_delay, snapshot, events, log)
            )
        positives = events_by_hour(snapshot.filter(pl.col(LABEL) == 1))
        return checks + self._silences.checks(events_by_hour(snapshot), positives, self._period)

    def accept(self) -> None:
        """Once the data has passed, the next is held to it, and it may move the present."""
        for passed in filter(None, (*self._parts.values(), self._log, self._silences)):
            passed.accept()
        if self._parts and self._model.project.settings.now == "data":
            newest = self._parts[TRAINING].census.select(pl.max("newest")).item()
            record_checked_newest(self._model.registry, self._model.name, instant(newest))


def age_checks(model: ModelSpec, period: Period) -> Iterator[Check]:
    """Hold the model's source, its label log and its views' accepted copies to their `max_age`."""
    views = model.views_read
    log = [model.table.label] if isinstance(model.table.label, LabelLog) else []
    sources = [owner.source for owner in (model.table, *log)] + [own for view in views.values() for own in view.sources]
    if not any(source.max_age for source in sources):
        return
    present = present_of_run(model.project, model.name)
    source, timestamp = model.table.source, model.table.timestamp
    if source.max_age and timestamp and (newest := newest_of(model.project, source, timestamp)):
        yield age_check(source, timestamp, newest, present)
    for own in log:
        if own.source.max_age and (newest := newest_event(model, own, period.start)):
            yield age_check(own.source, own.timestamp, newest, present)
    for name, view in views.items():
        yield from view_age_checks(model.workspace, name, view, present)
