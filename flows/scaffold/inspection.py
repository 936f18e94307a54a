"""Looks at a source, and drafts a model for it."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from ...features.settings import Fields, Source, Table, Timestamp, is_usable
from ...features.sources import xc
from ...features.sources.columns import table_columns, time_column
from ...features.sources.delimited import RowsUnclear
from ...features.sources.files import list_files
from ...features.sources.other_files import source_like
from ...features.sources.reading import SourceFile, explain_absent
from ...features.values.labels import click_labels
from ...infra.errors import DataRefused, UsageError
from .draft import Draft, Request
from .kinds import INDEX_NAME, LEAK, kind_of, reason_to_leave_out
from .labels import classes_of, task_of
from .layout import likely_sources
from .sampling import read_sample, respell
from .times import time_advice, time_formats
from .trial import Trial, has_times_of_day, newest_time, ranges_to_exclude, try_columns

LABEL_NAMES = ("click", "clicked", "is_click", "label", "labels", "segments", "target", "y")
OLD = timedelta(days=2)  # data whose newest row is older than this is not a live feed


def inspect(request: Request) -> Draft:
    """Draft a model with the first way of reading the source that divides all of it into rows."""
    paths = list_files(Source(path=request.file), Path.cwd())
    refusals = []
    for source in likely_sources(request.file, paths[0], request.no_header):
        try:
            return _draft(request, [SourceFile(path, source) for path in paths])
        except RowsUnclear as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _draft(request: Request, files: list[SourceFile]) -> Draft:
    request, label = _with_stored_names(request, files[0])
    split = {part: path for part, path in (("validation", request.valid), ("holdout", request.test)) if path}
    names = files[0].column_names()
    if files[0].format == "xc":
        names = _xc_inputs(files[0], names)
    left_out = _left_out_by_name(request, label, names, files + _split_files(split, files[0].source))

    sample = read_sample(files, [name for name in dict.fromkeys([label, *names]) if name not in left_out])
    sample, source = respell(sample, files[0], label)
    files = [SourceFile(file.path, source) for file in files]

    task = request.task or task_of(sample[label])
    model_name = request.name or ("ctr" if task == "click" else "segments")
    draft = Draft(name=model_name, task=task, source=source, label=label, left_out=left_out, split=split)
    clicks = None
    if task == "click":
        draft.classes, draft.class_note = classes_of(files, label)
        clicks = click_labels(draft.classes, sample[label])[0].fill_null(0).to_numpy().astype(bool)
    for values in sample:
        if values.name in (label, request.timestamp):
            continue
        if reason := reason_to_leave_out(values, clicks):
            draft.left_out[values.name] = reason
        else:
            draft.fields.setdefault(kind_of(values), []).append(values.name)

    timestamps = _possible_timestamps(draft, sample, request.timestamp, clicks)
    trial = _try_every_row(draft, files, timestamps)
    _choose_timestamp(draft, timestamps, trial, is_named=request.timestamp is not None)
    if not draft.fields:
        why = "; ".join(f"{name}: {reason}" for name, reason in draft.left_out.items())
        raise DataRefused(f"{request.file}: no column is left to learn from. {why}")
    return draft


def _with_stored_names(request: Request, file: SourceFile) -> tuple[Request, str]:
    """Give the request with its columns in the file's upper and lower case, and the label's column."""
    names = file.column_names()

    def stored(name: str) -> str:
        alike = [other for other in names if other.casefold() == name.strip().casefold()]
        if name not in names and len(alike) != 1:
            raise UsageError(explain_absent(file.path, name, names))
        return name if name in names else alike[0]

    label = request.label or next((name for known in LABEL_NAMES for name in names if name.lower() == known), None)
    if label is None:
        raise UsageError(
            f"Name the column to predict with --label. The header of {file.path} has: {', '.join(names[:50])}."
        )
    timestamp = stored(request.timestamp) if request.timestamp else None
    label = stored(label)
    if not is_usable(label):
        raise UsageError(f'{file.path}: "{label}" cannot be the name of the label. Rename the column.')
    return replace(request, timestamp=timestamp, drop=tuple(map(stored, request.drop))), label


def _xc_inputs(file: SourceFile, names: list[str]) -> list[str]:
    """Dense features are numeric fields, and sparse ones are one list."""
    lengths = next(file.raw(["features"]), pl.DataFrame({"features": [[]]}))["features"].list.len()
    dense = lengths.sum() > len(lengths) * xc.read_sizes(file.path).features / 2
    return names[2:] if dense and names[2:] else ["features"]


def _split_files(split: dict[str, str], source: Source) -> list[SourceFile]:
    paths = [path for place in split.values() for path in list_files(Source(path=place), Path.cwd())]
    return [SourceFile(path, source_like(path, source)) for path in paths]


def _left_out_by_name(request: Request, label: str, names: list[str], files: list[SourceFile]) -> dict[str, str]:
    """Give the columns that are not worth reading, each with the reason."""
    needed = [label, *filter(None, [request.timestamp])]
    left_out = {}
    for file in files:
        present = file.column_names()
        for name in needed:
            if name not in present:
                raise DataRefused(explain_absent(file.path, name, present))
        left_out |= {name: f"not in {file.path}" for name in names if name not in present and name not in left_out}
    for name in names:
        if name in request.drop:
            left_out[name] = "--drop"
        elif INDEX_NAME.fullmatch(name) or not is_usable(name):
            left_out[name] = "an index, or a column without a usable name"
    return {name: reason for name, reason in left_out.items() if name not in needed}


def _possible_timestamps(
    draft: Draft, sample: pl.DataFrame, named: str | None, clicks: np.ndarray | None
) -> list[Timestamp]:
    """Take the times out of the inputs, and give those that every row has, in a format that is certain."""
    formats = {name: time_formats(sample[name], numbers_too=True) for name in draft.fields.pop("time", [])}
    for name, own in formats.items():
        is_filled = sample[name].is_not_null().to_numpy()
        if is_filled.all():
            draft.left_out[name] = time_advice(sample[name], own)
        elif clicks is not None and not is_filled[~clicks].any():
            draft.left_out[name] = LEAK
        else:
            draft.left_out[name] = "a time that some rows lack"
    if named:
        formats = {named: time_formats(sample[named], numbers_too=True)}
        if len(formats[named]) != 1:
            raise UsageError(f'--timestamp: "{named}" is {time_advice(sample[named], formats[named])}.')
    complete = [name for name in formats if named or not sample[name].null_count()]
    if any(len(formats[name]) > 1 for name in complete):  # the one in doubt may be the one that is meant
        return []
    return [Timestamp(column=name, format=formats[name][0]) for name in complete if formats[name]]


def _try_every_row(draft: Draft, files: list[SourceFile], timestamps: list[Timestamp]) -> Trial:
    """Leave out each input that has a value of another type. Such a value in the label refuses the source."""
    fields = Fields.model_validate(draft.fields)
    table = Table.model_construct(task=draft.task, label=draft.label, classes=draft.classes, **dict(fields))
    columns = table_columns(table, {})
    times = [replace(time_column(timestamp), target=timestamp.column) for timestamp in timestamps]
    trial = try_columns(files, columns, times)
    trial.faults = try_columns(_split_files(draft.split, draft.source), [*columns, *times]).faults | trial.faults
    if draft.label in trial.faults:
        raise DataRefused(trial.faults[draft.label])
    for name, fault in trial.faults.items():
        draft.leave_out(name, fault.removesuffix("."))
    return trial


def _choose_timestamp(draft: Draft, timestamps: list[Timestamp], trial: Trial, is_named: bool) -> None:
    """Give the draft the one column that can be the time of its rows, if there is just one."""
    fit = []
    for timestamp in timestamps:
        name = timestamp.column
        excluded = None if name in trial.faults else ranges_to_exclude(trial.censuses[name])
        if excluded is not None:
            fit.append((timestamp, excluded))
        elif name not in trial.faults:
            draft.left_out[name] = (
                "a time that is in the future, or far from the rest, in more rows than can be excluded"
            )
        if is_named and not fit:
            raise DataRefused(f'--timestamp: "{name}" cannot order the rows: {draft.left_out[name]}.')
    if len(fit) > 1:  # a date beside a time of day is a partition, or says when something else happened
        fit = [entry for entry in fit if has_times_of_day(trial.censuses[entry[0].column])]
    if len(fit) == 1:
        timestamp, excluded = fit[0]
        draft.timestamp = timestamp
        draft.left_out.pop(timestamp.column, None)
        draft.source = draft.source.model_copy(update={"exclude": tuple(excluded)})
        draft.old = newest_time(trial.censuses[timestamp.column], excluded) < datetime.now(UTC) - OLD
