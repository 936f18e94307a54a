"""Looks at a source, and drafts a model for it."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

from ...features.keys import key_column
from ...features.settings import Classes, Source, Table, Timestamp, is_usable
from ...features.settings.spelling import NumberMarks
from ...features.sources import xc
from ...features.sources.columns import DEFAULT_CLASSES, LIST_SEPARATOR, click_labels, instants, label_column
from ...features.sources.files import list_files
from ...features.sources.number_marks import plain_numbers
from ...features.sources.reading import SourceFile, explain_absent
from ...infra.errors import DataRefused, UsageError
from .kinds import kind_of, reason_to_leave_out
from .layout import guess_source
from .spellings import number_marks, time_formats

SAMPLE_ROWS = 200_000
LABEL_NAMES = ("click", "clicked", "is_click", "label", "labels", "segments", "target", "y")
OLD = timedelta(days=2)  # data whose newest row is older than this is not a live feed


@dataclass(frozen=True)
class Request:
    file: str
    label: str | None = None
    task: str | None = None
    name: str | None = None
    timestamp: str | None = None
    drop: tuple[str, ...] = ()
    no_header: bool = False
    valid: str | None = None
    test: str | None = None


@dataclass
class Draft:
    name: str
    task: str
    source: Source
    label: str
    classes: Classes | None = None
    class_note: str = ""
    timestamp: Timestamp | None = None
    old: bool = False
    fields: dict[str, list[str]] = field(default_factory=dict)  # by kind
    left_out: dict[str, str] = field(default_factory=dict)  # and why
    split: dict[str, str] = field(default_factory=dict)


def inspect(request: Request) -> Draft:
    paths = list_files(Source(path=request.file), Path.cwd())
    source = guess_source(request.file, paths[0], request.no_header)
    files = [SourceFile(path, source) for path in paths]
    names = files[0].column_names()
    label = request.label or next((name for known in LABEL_NAMES for name in names if name.lower() == known), None)
    if label is None:
        raise UsageError(
            f"Name the column to predict with --label. The header of {paths[0]} has: {', '.join(names[:50])}."
        )
    for name in (label, request.timestamp, *request.drop):
        if name is not None and name not in names:
            raise UsageError(explain_absent(paths[0], name, names))
    if source.format == "xc":
        names = _xc_inputs(files[0], names)
    sample = _sample(files, [name for name in dict.fromkeys([label, *names]) if is_usable(name)])

    inputs = [name for name in sample.columns if name not in (label, request.timestamp, *request.drop)]
    spelled: dict[str, NumberMarks] = {}
    for name in inputs:
        if marks := number_marks(sample[name], request.file):
            spelled[name] = marks
    sample = sample.with_columns(plain_numbers(marks, sample[name])[0].alias(name) for name, marks in spelled.items())
    source = source.model_copy(update={"numbers": spelled})

    task = request.task or ("segments" if _has_several_labels(sample[label]) else "click")
    draft = Draft(request.name or ("ctr" if task == "click" else "segments"), task, source, label)
    clicks = None
    if task == "click":
        draft.classes, draft.class_note = _classes(files, label)
        clicks = click_labels(draft.classes, sample[label])[0].fill_null(0).to_numpy().astype(bool)
    for name in names:
        if name not in (label, request.timestamp):
            values = sample[name] if is_usable(name) else pl.Series()
            if reason := "--drop" if name in request.drop else reason_to_leave_out(values, clicks):
                draft.left_out[name] = reason
            else:
                draft.fields.setdefault(kind_of(values), []).append(name)

    times = draft.fields.pop("time", [])
    formats = {name: time_formats(sample[name], True) for name in filter(None, [*times, request.timestamp])}
    certain = [name for name in times if len(formats[name]) == 1 and not sample[name].null_count()]
    if chosen := request.timestamp or (certain[0] if len(certain) == 1 == len(times) else None):
        if len(formats[chosen]) != 1:
            raise UsageError(f'--timestamp: "{chosen}" is {_time_advice(sample[chosen], formats[chosen])}.')
        draft.timestamp = Timestamp(column=chosen, format=formats[chosen][0])
        draft.old = bool((instants(draft.timestamp.format, sample[chosen])[0] < datetime.now(UTC) - OLD).all())
    draft.left_out |= {name: _time_advice(sample[name], formats[name]) for name in times if name != chosen}
    if not draft.fields:
        why = "; ".join(f"{name}: {reason}" for name, reason in draft.left_out.items())
        raise DataRefused(f"{request.file}: no column is left to learn from. {why}")
    draft.split = {part: path for part, path in (("validation", request.valid), ("holdout", request.test)) if path}
    for path in draft.split.values():
        list_files(Source(path=path), Path.cwd())
    return draft


def _sample(files: list[SourceFile], names: list[str]) -> pl.DataFrame:
    """The first rows of a few files, spread over the source."""
    chosen, frames = files[:: -(-len(files) // 8)], []
    for file in chosen:
        if absent := [name for name in names if name not in file.column_names()]:
            raise DataRefused(explain_absent(file.path, absent[0], file.column_names()))
        rows = 0
        for frame in file.raw(names):
            frames.append(frame.select(names))
            if (rows := rows + len(frame)) >= SAMPLE_ROWS / len(chosen):
                break
    if not any(map(len, frames)):
        raise DataRefused(f"{files[0].path}: a header, but no rows.")
    return pl.concat(frames, how="vertical_relaxed")


def _xc_inputs(file: SourceFile, names: list[str]) -> list[str]:
    """Dense features are numeric fields, and sparse ones are one list."""
    lengths = next(file.raw(["features"]), pl.DataFrame({"features": [[]]}))["features"].list.len()
    dense = lengths.sum() > len(lengths) * xc.sizes(file.path)[1] / 2
    return names[2:] if dense and names[2:] else ["features"]


def _has_several_labels(values: pl.Series) -> bool:
    return values.dtype.is_nested() or bool(key_column(values).str.contains(LIST_SEPARATOR, literal=True).any())


def _classes(files: list[SourceFile], label: str) -> tuple[Classes, str]:
    """From every row, since positives may be rare."""
    counts: Counter[str] = Counter()
    for file in files:
        for frame in file.raw([label]):
            if frame[label].dtype.is_nested():
                raise UsageError(f'"{label}" holds lists, so it is a label for --task segments.')
            counts.update(dict(key_column(frame[label]).drop_nulls().alias("key").value_counts().iter_rows()))
    spelled: dict[str, list[str]] = {}
    for word, _ in counts.most_common():
        spelled.setdefault(word.lower(), []).append(word)
    if len(spelled) < 2:
        raise DataRefused(
            f'{files[0].source.path}: column "{label}" has {len(spelled)} of the two classes that a model needs.'
        )
    (common, *_), (rare, *_), *others = spelled.values()
    if len(others) > 8:
        raise UsageError(f'"{label}" has {len(spelled):,} values, not two. If it is the label, add --task segments.')
    known = (
        common.lower() in DEFAULT_CLASSES.positive or rare.lower() in DEFAULT_CLASSES.negative or common.startswith(">")
    )
    positive, negative = (common, rare) if known and rare.lower() not in DEFAULT_CLASSES.positive else (rare, common)
    classes = Classes(positive=(positive,), negative=(negative,))
    if others:
        column = label_column(Table.model_construct(task="click", label=label, classes=classes))
        try:
            all(frame is not None for file in files for frame in file.strictly_typed([column]))
        except DataRefused as error:
            raise DataRefused(
                f"{error} ({sum(counts[w] for words in others for w in words):,} rows have a third value)"
            ) from None
    return classes, f"{counts[positive] / counts.total():.2%} of rows are positive"


def _time_advice(values: pl.Series, formats: list[str | None]) -> str:
    if len(formats) == 1:
        return "a time. Name it as the timestamp to split by it"
    doubt = f"may be {' or '.join(map(str, formats))}" if formats else "is not certain"
    advice = "Add `timestamp: {column, format}` to the model by hand"
    return f'a time such as "{values.drop_nulls().first()}", whose format {doubt}. {advice}'
