"""Reads a sample of a source, and works out from it how the source spells its values."""

from collections.abc import Collection
from dataclasses import replace

import polars as pl

from ...features.settings import Source
from ...features.settings.spelling import DEFAULT_NULL_VALUES
from ...features.sources.reading import SourceFile
from ...features.values.list_text import plain_lists
from ...features.values.number_marks import plain_numbers
from ...infra.errors import DataRefused
from .list_spellings import list_spelling
from .null_markers import null_markers
from .number_spellings import number_spellings

SAMPLE_ROWS = 200_000
SAMPLE_FILES = 8


def read_sample(files: list[SourceFile], names: list[str]) -> pl.DataFrame:
    """Give the first rows of a few files, spread over the source, with null markers as they are written."""
    chosen = files[:: -(-len(files) // SAMPLE_FILES)]
    frames = []
    for file in chosen:
        rows = 0
        for frame in replace(file, source=file.source.model_copy(update={"null_values": ()})).raw(names):
            frames.append(frame.select(names))
            rows += len(frame)
            if rows >= SAMPLE_ROWS / len(chosen):
                break
    if not any(map(len, frames)):
        raise DataRefused(f"{files[0].path}: a header, but no rows.")
    return pl.DataFrame([_joined([frame[name] for frame in frames]) for name in names])


def respell(sample: pl.DataFrame, file: SourceFile, label: str) -> tuple[pl.DataFrame, Source]:
    """Give the sample as the reader will, and the source with the keys that make it do so."""
    markers = null_markers(sample, label)
    sample = _without(sample, markers or DEFAULT_NULL_VALUES)

    lists = {text.name: spelling for text in sample if (spelling := list_spelling(text))}
    for name, spelling in list(lists.items()):
        plain, is_malformed = plain_lists(spelling, sample[name])
        if name != label and is_malformed is not None and is_malformed.any():
            plain = sample[name].to_frame().to_struct()  # nested values, which are left out
            del lists[name]
        sample = sample.with_columns(plain.alias(name))

    numbers = number_spellings(sample, file.source, is_delimited=file.format == "csv")
    if label in numbers and not sample[label].str.contains("[.,]").any():  # a class never grows to a thousand
        del numbers[label]
    sample = sample.with_columns(plain_numbers(marks, sample[name])[0].alias(name) for name, marks in numbers.items())
    return sample, file.source.model_copy(update={"null_values": markers or None, "lists": lists, "numbers": numbers})


def _without(sample: pl.DataFrame, markers: Collection[str]) -> pl.DataFrame:
    """Make the markers null. As the reader does, drop the rows in which nothing is left."""
    sample = sample.with_columns(pl.col(pl.String).replace(list(markers), None))
    return sample.filter(pl.any_horizontal(values.is_not_null() for values in sample))


def _joined(parts: list[pl.Series]) -> pl.Series:
    """Join one column's batches. Where their types have nothing in common, those unlike the first count as empty."""
    filled = [part for part in parts if part.count()] or parts
    first = filled[0]
    alike = [part if part.count() and _can_join(part, first) else first.clear(len(part)) for part in parts]
    return pl.concat([part.to_frame() for part in alike], how="vertical_relaxed").to_series()


def _can_join(part: pl.Series, other: pl.Series) -> bool:
    return part.dtype == other.dtype or not (part.dtype.is_nested() or other.dtype.is_nested())
