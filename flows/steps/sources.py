"""Which files, columns and times a run reads."""

import secrets
from datetime import datetime

from ...features.settings import Effect, Fields, LabelLog, Source, settings_affecting
from ...features.sources.columns import Column, field_columns, log_key_columns, training_columns
from ...features.sources.file_formats.other_files import source_like
from ...features.sources.periods import Period, excluded_times, newest_time
from ...features.sources.places.listing import fingerprint, list_files
from ...features.sources.places.reads import Listing
from ...features.sources.places.window import empty_window
from ...features.sources.reading import SourceFile
from ...features.splits import HOLDOUT, TRAINING, VALIDATION
from ...infra.errors import DataRefused
from ...trainers.user_code.snapshot import code_digest
from ..project.listings import list_events, list_rows, this_hour
from ..project.present import frozen_present, newest_in, newest_of, present_of_run
from .spec import ModelSpec


def source_files(model: ModelSpec, period: Period) -> dict[int, list[SourceFile]]:
    """List each part's files. One that is named for validation or holdout is never trained on."""
    named = _named_files(model)
    training = _source_files_apart_from(named, model, period)
    timestamp = model.table.timestamp
    if period.start and timestamp:
        cache = model.workspace.folder("file-times")
        training = [file for file in training if (newest_time(file, timestamp, cache) or period.start) >= period.start]
        if not training:
            raise empty_window(model.table.source.name, period.start)
    return {TRAINING: training, **named}


def listed_training_files(model: ModelSpec, period: Period) -> list[SourceFile]:
    """List the source's files that are at hand, with those before the window, and without the split's named ones."""
    return _source_files_apart_from(_named_files(model), model, period)


def source_listing(model: ModelSpec, period: Period) -> Listing:
    return list_rows(model.project, model.table.source, model.table.timestamp, period.start)


def log_files(model: ModelSpec, period: Period) -> list[SourceFile]:
    """List the files of the model's label log, if it has one."""
    log = model.table.label_log
    if not log:
        return []
    return [SourceFile(file, log.source) for file in list_events(model.project, model.table, log, period.start).files]


def period_of(model: ModelSpec) -> Period:
    """Give the times whose rows a run reads: those in the window whose labels can no longer change."""
    start = _window_start(model)
    return Period(start=start, end=_mature_until(model, start), excluded=excluded_times(model.table))


def newest_event(model: ModelSpec, log: LabelLog, start: datetime | None) -> datetime | None:
    """Give the newest time in the label log of a model whose window begins at `start`."""
    files = list_events(model.project, model.table, log, start).files
    return newest_in(model.project, log.source, log.timestamp, files)


def fingerprint_of(model: ModelSpec) -> str:
    """Digest all that shapes a version: the bytes of every source, the period, and the settings that training reads."""
    period = period_of(model)
    parts = [*source_files(model, period).values(), log_files(model, period)]
    paths = [file.path for files in parts for file in files]
    texts = [settings_affecting(Effect.VERSION, model.settings), repr(period)]
    texts.append(code_digest(model.settings.model.backbone, model.workspace.root))
    for view in model.views_read.values():
        paths += [path for source in view.sources for path in list_files(source, model.workspace.root)]
        # A team's own Feast repository cannot be seen into, so it may always have changed.
        texts.append(secrets.token_hex() if view.feast else view.digest())
    return fingerprint(paths, "".join(texts).encode())


def declared_columns(model: ModelSpec) -> list[Column]:
    """List the columns that the model's settings name, once each."""
    columns = [*training_columns(model.table, model.views, model.task.label_kind), *slice_columns(model)]
    if model.table.label_log:
        columns += log_key_columns(model.table.label_log)
    return list({column.target: column for column in columns}.values())


def slice_columns(model: ModelSpec) -> list[Column]:
    """List the columns of those slices that come from the source, and not from a view."""
    features = {name for view in model.views.values() for name in view.names}
    names = tuple(name for name in model.settings.gate.slices if name not in features)
    declared = training_columns(model.table, model.views, model.task.label_kind)
    return [column.among(declared) for column in field_columns(Fields(categorical=names))]


def _source_files_apart_from(named: dict[int, list[SourceFile]], model: ModelSpec, period: Period) -> list[SourceFile]:
    taken = [file.path.resolve() for files in named.values() for file in files]
    paths = [path for path in source_listing(model, period).files if path.resolve() not in taken]
    if not paths or len(set(taken)) < len(taken):
        raise DataRefused("split: the source, the validation and the holdout must be different files.")
    return [SourceFile(path, model.table.source) for path in paths]


def _named_files(model: ModelSpec) -> dict[int, list[SourceFile]]:
    named = {}
    for part, setting in ((VALIDATION, model.table.split.validation), (HOLDOUT, model.table.split.holdout)):
        if isinstance(setting, str):
            paths = list_files(Source(path=setting), model.workspace.root)
            named[part] = [SourceFile(path, source_like(path, model.table.source)) for path in paths]
    return named


def _window_start(model: ModelSpec) -> datetime | None:
    source = model.table.source
    if not source.window:
        return None
    present = frozen_present(model.project, checking=model.name)
    if not present and model.project.settings.now == "data":
        list_rows(model.project, source, model.table.timestamp)  # refuses a source that cannot be fetched
    return (present or this_hour()) - source.window


def _mature_until(model: ModelSpec, start: datetime | None) -> datetime | None:
    """Give the time of the newest row whose label is final. The delay counts from the last that is known of labels."""
    table = model.table
    log = model.table.label_log
    now = model.project.settings.now
    fixed_present = now if isinstance(now, datetime) else None
    delay = table.time_to_mature
    if not table.timestamp or not delay:
        return fixed_present
    known_until = newest_event(model, log, start) if log else newest_of(model.project, table.source, table.timestamp)
    return min(filter(None, (known_until, present_of_run(model.project, model.name), fixed_present))) - delay
