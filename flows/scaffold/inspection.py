"""Looks at a source, and drafts a model for it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from ...features.settings import Fields, Source, Table, Timestamp, is_usable
from ...features.sources.columns import time_column, training_columns
from ...features.sources.file_formats import xc
from ...features.sources.file_formats.delimited import RowsUnclear
from ...features.sources.file_formats.other_files import source_like
from ...features.sources.places.listing import list_files
from ...features.sources.reading import SourceFile, explain_absent
from ...features.values.labels import click_labels
from ...infra.errors import DataRefused, UsageError
from ...trainers.tasks import task_named
from .column_names import INDEX_NAME, likely_label
from .draft import Draft, InitOptions
from .full_read import FullRead, read_every_row
from .kinds import kind_of
from .labels import default_model_name, guess_classes, guess_task
from .layout import likely_sources
from .leaving_out import reason_to_leave_out
from .sampling import guess_spelling, read_sample
from .timestamp import choose_timestamp, possible_timestamps


def draft_model(request: InitOptions) -> Draft:
    """Draft a model with the first way of reading the source that divides all of it into rows."""
    paths = list_files(Source(path=request.file), Path.cwd())
    refusals = []
    for source in likely_sources(request.file, first_file=paths[0], no_header=request.no_header):
        try:
            return _draft(request, [SourceFile(path, source) for path in paths])
        except RowsUnclear as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _draft(request: InitOptions, files: list[SourceFile]) -> Draft:
    """Guess from the header, then from a sample, and last check those guesses against every row."""
    first_file = files[0]
    label = _find_label(request, first_file)
    request = _with_stored_names(request, first_file)
    names = _xc_inputs(first_file) if first_file.format == "xc" else first_file.column_names()
    left_out = _left_out_by_name(request, label, names, files + _split_files(request.split, first_file.source))

    sample = read_sample(files, [name for name in dict.fromkeys([label, *names]) if name not in left_out])
    sample, source = guess_spelling(sample, first_file, label)
    files = [SourceFile(file.path, source) for file in files]

    task = task_named(request.task) if request.task else guess_task(sample[label])
    draft = Draft(
        name=request.name or default_model_name(task),
        task=task,
        source=source,
        label=label,
        left_out=left_out,
        split=request.split,
    )
    is_positive = None
    if task.label_kind == "binary":
        draft.classes, draft.class_note = guess_classes(files, label)
        is_positive = click_labels(draft.classes, sample[label]).values.fill_null(0).to_numpy().astype(bool)

    candidates = [values for values in sample if values.name not in (label, request.timestamp)]
    times = _add_inputs(draft, candidates, is_positive)
    named_time = sample[request.timestamp] if request.timestamp else None
    timestamps = possible_timestamps(draft, times, named=named_time, is_positive=is_positive)

    full_read = _check_every_row(draft, files, timestamps)
    choose_timestamp(draft, timestamps, full_read, is_named=named_time is not None)
    if not draft.fields:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in draft.left_out.items())
        raise DataRefused(f"{request.file}: no column is left to learn from. {reasons}")
    return draft


def _find_label(request: InitOptions, file: SourceFile) -> str:
    """Name the label's column: the one that was asked for, or else one with a usual name."""
    names = file.column_names()
    label = request.label or likely_label(names)
    if label is None:
        raise UsageError(
            f"Name the column to predict with --label. The header of {file.path} has: {', '.join(names[:50])}."
        )
    label = _stored_name(label, file)
    if not is_usable(label):
        raise UsageError(f'{file.path}: "{label}" cannot be the name of the label. Rename the column.')
    return label


def _with_stored_names(request: InitOptions, file: SourceFile) -> InitOptions:
    """Spell the columns of `--timestamp` and `--drop` as the file does."""
    timestamp = _stored_name(request.timestamp, file) if request.timestamp else None
    return replace(request, timestamp=timestamp, drop=tuple(_stored_name(name, file) for name in request.drop))


def _stored_name(typed_name: str, file: SourceFile) -> str:
    """Find the column that a user means, whatever its upper and lower case."""
    names = file.column_names()
    if typed_name in names:
        return typed_name
    matches = [name for name in names if name.casefold() == typed_name.strip().casefold()]
    if len(matches) != 1:
        raise UsageError(explain_absent(file.path, typed_name, names))
    return matches[0]


def _xc_inputs(file: SourceFile) -> list[str]:
    """Choose a numeric input for each feature if the rows fill over half of them, and else the one list."""
    _labels, _features, *dense_names = file.column_names()
    first_batch = next(file.raw(["features"]), pl.DataFrame({"features": [[]]}))
    filled = first_batch["features"].list.len().sum()
    is_dense = filled > len(first_batch) * xc.read_sizes(file.path).features / 2
    return dense_names if is_dense and dense_names else ["features"]


def _split_files(split: dict[str, str], source: Source) -> list[SourceFile]:
    paths = [path for place in split.values() for path in list_files(Source(path=place), Path.cwd())]
    return [SourceFile(path, source_like(path, source)) for path in paths]


def _left_out_by_name(request: InitOptions, label: str, names: list[str], files: list[SourceFile]) -> dict[str, str]:
    """Give the columns that are not worth reading, each with the reason."""
    required = [label, request.timestamp] if request.timestamp else [label]
    left_out: dict[str, str] = {}
    for file in files:
        present = file.column_names()
        for name in required:
            if name not in present:
                raise DataRefused(explain_absent(file.path, name, present))
        for name in names:
            if name not in present:
                left_out.setdefault(name, f"not in {file.path}")
    for name in names:
        if name in request.drop:
            left_out[name] = "--drop"
        elif INDEX_NAME.fullmatch(name) or not is_usable(name):
            left_out[name] = "an index, or a column without a usable name"
    return {name: reason for name, reason in left_out.items() if name not in required}


def _add_inputs(draft: Draft, columns: list[pl.Series], is_positive: np.ndarray | None) -> list[pl.Series]:
    """Make each sampled column an input or leave it out. Columns of times are neither yet, and are given back."""
    times = []
    for values in columns:
        if reason := reason_to_leave_out(values, is_positive):
            draft.leave_out(values.name, reason)
            continue
        kind = kind_of(values)
        if kind == "time":
            times.append(values)
        else:
            draft.add_input(values.name, kind)
    return times


def _check_every_row(draft: Draft, files: list[SourceFile], timestamps: list[Timestamp]) -> FullRead:
    """Leave out each input that has a value of another type. Such a value in the label refuses the source."""
    fields = Fields.model_validate(draft.fields)
    # Without validation, since a draft may have no input left, which is reported later.
    table = Table.model_construct(label=draft.label, classes=draft.classes, **dict(fields))
    columns = training_columns(table, views={}, label_kind=draft.task.label_kind)
    times = [replace(time_column(timestamp), target=timestamp.column) for timestamp in timestamps]

    full_read = read_every_row(files, columns, times=times)
    split_read = read_every_row(_split_files(draft.split, draft.source), [*columns, *times])
    faults = split_read.faults | full_read.faults
    if draft.label in faults:
        raise DataRefused(faults[draft.label])
    for name, fault in faults.items():
        draft.leave_out(name, fault.removesuffix("."))
    return replace(full_read, faults=faults)
