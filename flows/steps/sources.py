"""Which files, columns and times a run reads."""

import secrets
from collections.abc import Sequence
from datetime import datetime

from ...features.labels import log_columns
from ...features.settings import Fields, LabelLog, Source
from ...features.sources.columns import Column, field_columns, table_columns
from ...features.sources.files import fingerprint, list_files
from ...features.sources.other_files import source_like
from ...features.sources.periods import Period, excluded_times, newest_time
from ...features.sources.places.reads import Listing
from ...features.sources.places.window import empty_window
from ...features.sources.reading import SourceFile
from ...features.splits import HOLDOUT, TRAINING, VALIDATION
from ...infra.errors import DataRefused
from ..project.listings import list_events, list_rows, this_hour
from ..project.present import frozen_present, newest_in, newest_of, present_of_run
from .spec import ModelSpec


def source_files(model: ModelSpec, period: Period) -> dict[int, list[SourceFile]]:
    """By part. A file that is named for validation or holdout is never trained on, even if the source covers it."""
    source, named = model.table.source, _named_files(model)
    training = _files_apart_from(named, model, period)
    if period.start and (timestamp := model.table.timestamp):
        cache = model.workspace.folder("file-times")
        training = [file for file in training if (newest_time(file, timestamp, cache) or period.start) >= period.start]
        if not training:
            raise empty_window(source.name, period.start)
    return {TRAINING: training, **named}


def listed_training_files(model: ModelSpec, period: Period) -> list[SourceFile]:
    """Give the source's files that are at hand, with those before the window, and without the split's named ones."""
    return _files_apart_from(_named_files(model), model, period)


def _files_apart_from(named: dict[int, list[SourceFile]], model: ModelSpec, period: Period) -> list[SourceFile]:
    source = model.table.source
    taken = [file.path.resolve() for files in named.values() for file in files]
    training = [SourceFile(file, source) for file in source_listing(model, period).files if file.resolve() not in taken]
    if not training or len(set(taken)) < len(taken):
        raise DataRefused("split: the source, the validation and the holdout must be different files.")
    return training


def source_listing(model: ModelSpec, period: Period) -> Listing:
    return list_rows(model.project, model.table.source, model.table.timestamp, period.start)


def _named_files(model: ModelSpec) -> dict[int, list[SourceFile]]:
    source, split, root = model.table.source, model.table.split, model.workspace.root
    return {
        part: [SourceFile(file, source_like(file, source)) for file in list_files(Source(path=path), root)]
        for part, path in ((VALIDATION, split.validation), (HOLDOUT, split.holdout))
        if isinstance(path, str)
    }


def period_of(model: ModelSpec) -> Period:
    """Rows whose label may still change are left out. The delay counts from the last that is known of labels."""
    table = model.table
    start, ends = None, [model.project.settings.now] if isinstance(model.project.settings.now, datetime) else []
    log = table.label if isinstance(table.label, LabelLog) else None
    if table.source.window:
        present = frozen_present(model.project, checking=model.name)
        if not present and model.project.settings.now == "data":
            list_rows(model.project, table.source, table.timestamp)  # refuses a source that cannot be fetched
        start = (present or this_hour()) - table.source.window
    if table.timestamp and (delay := log.within if log else table.label_delay):
        known = newest_event(model, log, start) if log else newest_of(model.project, table.source, table.timestamp)
        ends = [min(filter(None, (known, present_of_run(model.project, model.name), *ends))) - delay]
    return Period(start, min(ends, default=None), excluded_times(table))


def newest_event(model: ModelSpec, log: LabelLog, start: datetime | None) -> datetime | None:
    """Give the newest time in the label log of a model whose window begins at `start`."""
    return newest_in(
        model.project, log.source, log.timestamp, list_events(model.project, model.table, log, start).files
    )


def log_files(model: ModelSpec, period: Period) -> list[SourceFile]:
    log = model.table.label
    if not isinstance(log, LabelLog):
        return []
    return [SourceFile(file, log.source) for file in list_events(model.project, model.table, log, period.start).files]


def fingerprint_of(model: ModelSpec) -> str:
    """Of all that shapes a version: the bytes of every source, the period, and the settings that training reads."""
    period = period_of(model)
    files = [file.path for part in (*source_files(model, period).values(), log_files(model, period)) for file in part]
    views = [
        *model.views.values(),
        *filter(None, [model.project.settings.features.get(model.table.label_entities or "")]),
    ]
    files += [file for view in views for source in view.sources for file in list_files(source, model.workspace.root)]
    settings = model.settings.model_dump_json(
        exclude={"gate", "rollout", "schedule", "expectations", "monitor", "export", "without_features"},
        exclude_defaults=True,
    )
    # A team's own repository cannot be seen into, so it may always have changed.
    digests = [secrets.token_hex() if view.feast else view.digest() for view in views]
    return fingerprint(files, "".join([settings, repr(period), *digests]).encode())


def declared_columns(model: ModelSpec) -> list[Column]:
    columns: Sequence[Column] = table_columns(model.table, model.views)
    keys = log_columns(model.table.label)[:-1] if isinstance(model.table.label, LabelLog) else []
    return list({column.target: column for column in (*columns, *slice_columns(model), *keys)}.values())


def slice_columns(model: ModelSpec) -> list[Column]:
    """Of the slices that come from the source, and not from a view."""
    features = {name for view in model.views.values() for name in view.names}
    names = tuple(name for name in model.settings.gate.slices if name not in features)
    return [
        column.among(table_columns(model.table, model.views)) for column in field_columns(Fields(categorical=names))
    ]
