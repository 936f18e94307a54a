"""The checks of when a model's rows and labels came: stray times, missing days, silent hours and age."""

from collections.abc import Iterator, Mapping
from datetime import date, datetime
from functools import partial
from pathlib import Path

import polars as pl

from ...features.labels import usual_delay
from ...features.settings import Timestamp
from ...features.sources.columns import LABEL, log_key_columns
from ...features.sources.periods import HOUR_US, Period, census_of_files, census_of_rows, instant, microseconds
from ...features.sources.reading import SourceFile
from ...features.sources.snapshot import scan_snapshot
from ...features.splits import TRAINING
from ...features.store.snapshots import view_age_checks
from ...features.validation.checks import Check
from ...features.validation.silences import SilenceChecks, events_by_hour
from ...features.validation.times import TimeColumnChecks, age_check, rows_by_day
from ..project.listings import list_events
from ..project.present import newest_of, present_apart_from_data, present_of_run, record_checked_newest
from .sources import listed_training_files, log_files, newest_event, source_listing
from .spec import ModelSpec


class TimeChecks:
    """Makes the checks of a model whose snapshots are well formed. A model without a timestamp gets none."""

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
        self._parts: dict[int, TimeColumnChecks] = {}
        self._log: TimeColumnChecks | None = None
        self._log_since: datetime | None = None
        self._silences: SilenceChecks | None = None
        table = model.table
        if not table.timestamp:
            return
        for part, part_files in files.items():
            self._parts[part] = self._times_of_part(part, part_files, table.timestamp)
        if log := model.table.label_log:
            census = census_of_rows(scan_snapshot(log_folder))
            self._log = TimeColumnChecks(model.registry, log.source, log.timestamp, log_files(model, period), census)
            self._log_since = list_events(model.project, table, log, period.start).since
        if model.task.label_kind == "binary":
            self._silences = SilenceChecks(model.registry, model.name, table.source, table.timestamp, log)

    def _times_of_part(self, part: int, files: list[SourceFile], timestamp: Timestamp) -> TimeColumnChecks:
        model = self._model
        period = self._period
        is_source = part == TRAINING
        snapshot_lacks_times = period.start or period.end or period.excluded != model.table.source.exclude
        if is_source and snapshot_lacks_times:
            files = listed_training_files(model, period)
            census = census_of_files(files, timestamp, model.workspace.folder("file-times"))
        else:
            census = census_of_rows(scan_snapshot(self._folders[part]))
        since = source_listing(model, period).since if is_source and period.start else None
        return TimeColumnChecks(
            model.registry, files[0].source, timestamp, files, census, can_exclude=is_source, read_since=since
        )

    def stray_checks(self) -> list[Check]:
        """Check for times that cannot be meant, such as those far from all others."""
        present = present_apart_from_data(self._model.project)
        checks = self._log.stray_checks(present, self._period) if self._log else []
        for part, times in self._parts.items():
            checks += times.stray_checks(present, self._period if part == TRAINING else Period())
        return checks

    def absence_checks(self) -> list[Check]:
        """Check for days without rows, and for hours without positive labels."""
        if not self._parts:
            return []
        days_in_named_files: set[date] = set()
        for part, times in self._parts.items():
            if part != TRAINING:
                days_in_named_files.update(rows_by_day(times.census))
        checks = self._parts[TRAINING].day_checks(self._period, days_in_named_files)
        if self._silences:
            checks += self._silence_checks(self._silences)
        return checks

    def _silence_checks(self, silences: SilenceChecks) -> list[Check]:
        rows = scan_snapshot(self._folders[TRAINING])
        log = self._model.table.label_log
        if not log:
            positives = rows.filter(pl.col(LABEL) == 1)
            return silences.checks(events_by_hour(rows), events_by_hour(positives), self._period)
        events = scan_snapshot(self._log_folder)
        hourly_events = events_by_hour(events, [column.target for column in log_key_columns(log)])
        hourly_rows = pl.concat(times.census for times in self._parts.values())
        if self._log_since:  # earlier rows would seem to lack their events
            hourly_rows = hourly_rows.filter(pl.col("hour") >= microseconds(self._log_since) // HOUR_US)
        return silences.checks(hourly_rows, hourly_events, self._period, partial(usual_delay, rows, events, log))

    def accept(self) -> None:
        """Hold later data to this, which has passed its checks, and let it move the present."""
        for passed in filter(None, (*self._parts.values(), self._log, self._silences)):
            passed.accept()
        if self._parts and self._model.project.settings.now == "data":
            newest = self._parts[TRAINING].census.select(pl.max("newest")).item()
            record_checked_newest(self._model.registry, self._model.name, instant(newest))


def age_checks(model: ModelSpec, period: Period) -> Iterator[Check]:
    """Hold the model's source, its label log and its views' accepted copies to their `max_age`."""
    table = model.table
    log = model.table.label_log
    sources = [table.source, *(source for view in model.views_read.values() for source in view.sources)]
    if log:
        sources.append(log.source)
    if not any(source.max_age for source in sources):
        return
    present = present_of_run(model.project, model.name)
    if table.source.max_age and table.timestamp and (newest := newest_of(model.project, table.source, table.timestamp)):
        yield age_check(table.source, table.timestamp, newest, present)
    if log and log.source.max_age and (newest := newest_event(model, log, period.start)):
        yield age_check(log.source, log.timestamp, newest, present)
    for name, view in model.views_read.items():
        yield from view_age_checks(model.workspace, name, view, present)
