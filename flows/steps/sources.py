"""Which files, columns and times a run reads."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime

from ...features.labels import log_columns
from ...features.settings import Fields, LabelLog
from ...features.sources.columns import Column, field_columns, table_columns
from ...features.sources.files import fingerprint, list_files
from ...features.sources.other_files import source_like
from ...features.sources.periods import Period, excluded_times, newest_time
from ...features.sources.reading import SourceFile
from ...features.splits import HOLDOUT, TRAINING, VALIDATION
from ...infra.errors import DataRefused
from ..project.present import frozen_present, newest_of, present_of_run
from .run import OpenRun


def source_files(run: OpenRun, period: Period) -> dict[int, list[SourceFile]]:
    """By part. A file that is named for validation or holdout is never trained on, even if the source covers it."""
    source, split, root = run.table.source, run.table.split, run.workspace.root
    named = {
        part: [
            SourceFile(f, source_like(f, source)) for f in list_files(source.model_copy(update={"path": path}), root)
        ]
        for part, path in ((VALIDATION, split.validation), (HOLDOUT, split.holdout))
        if isinstance(path, str)
    }
    taken = [file.path.resolve() for files in named.values() for file in files]
    training = [SourceFile(file, source) for file in list_files(source, root) if file.resolve() not in taken]
    if not training or len(set(taken)) < len(taken):
        raise DataRefused("split: the source, the validation and the holdout must be different files.")
    if period.start and (timestamp := run.table.timestamp):
        cache = run.workspace.folder("file-times")
        training = [file for file in training if (newest_time(file, timestamp, cache) or period.start) >= period.start]
        if not training:
            raise DataRefused(
                f"{source.path} has no row in its window, since {period.start:%F %T}. For old data, set `now: data`."
            )
    return {TRAINING: training, **named}


def period_of(run: OpenRun) -> Period:
    """Rows whose label may still change are left out. The delay counts from the last that is known of labels."""
    table, now = run.table, None
    start, ends = None, [run.project.settings.now] if isinstance(run.project.settings.now, datetime) else []
    log = table.label if isinstance(table.label, LabelLog) else None
    if table.source.window:
        this_hour = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
        now = frozen_present(run.project, checking=run.name) or this_hour
        start = now - table.source.window
    if table.timestamp and (delay := log.within if log else table.label_delay):
        known = newest_of(run.project, *((log.source, log.timestamp) if log else (table.source, table.timestamp)))
        ends = [min(filter(None, (known, present_of_run(run.project, run.name), *ends))) - delay]
    return Period(start, min(ends, default=None), excluded_times(table))


def log_files(run: OpenRun) -> list[SourceFile]:
    log = run.table.label
    return (
        [SourceFile(f, log.source) for f in list_files(log.source, run.workspace.root)]
        if isinstance(log, LabelLog)
        else []
    )


def fingerprint_of(run: OpenRun) -> str:
    """Of all that shapes a version: the bytes of every source, the period, and the settings that training reads."""
    period = period_of(run)
    files = [file.path for part in (*source_files(run, period).values(), log_files(run)) for file in part]
    views = [*run.views.values(), *filter(None, [run.project.settings.features.get(run.table.label_entities or "")])]
    files += [file for view in views for source in view.sources for file in list_files(source, run.workspace.root)]
    settings = run.settings.model_dump_json(
        exclude={"gate", "rollout", "schedule", "expectations", "monitor", "export", "without_features"},
        exclude_defaults=True,
    )
    # A team's own repository cannot be seen into, so it may always have changed.
    digests = [secrets.token_hex() if view.feast else view.digest() for view in views]
    return fingerprint(files, "".join([settings, repr(period), *digests]).encode())


def declared_columns(run: OpenRun) -> list[Column]:
    columns: Sequence[Column] = table_columns(run.table, run.views)
    keys = log_columns(run.table.label)[:-1] if isinstance(run.table.label, LabelLog) else []
    return list({column.target: column for column in (*columns, *slice_columns(run), *keys)}.values())


def slice_columns(run: OpenRun) -> list[Column]:
    """Of the slices that come from the source, and not from a view."""
    features = {name for view in run.views.values() for name in view.names}
    names = tuple(name for name in run.settings.gate.slices if name not in features)
    return [column.among(table_columns(run.table, run.views)) for column in field_columns(Fields(categorical=names))]
