"""Reads a sample of a source, and works out from it how the source spells its values."""

import math
from collections.abc import Collection
from dataclasses import replace

import polars as pl

from ...features.settings import Source
from ...features.settings.spelling import DEFAULT_NULL_VALUES, NumberMarks
from ...features.sources.reading import SourceFile
from ...features.values.number_marks import plain_numbers
from ...features.values.respelling import respell
from ...infra.errors import DataRefused
from .list_spellings import guess_list_spelling
from .null_markers import guess_null_markers
from .number_spellings import guess_number_marks

SAMPLE_ROWS = 200_000
SAMPLE_FILES = 8


def read_sample(files: list[SourceFile], names: list[str]) -> pl.DataFrame:
    """Give the first rows of a few files, spread over the source, with null markers as they are written."""
    stride = math.ceil(len(files) / SAMPLE_FILES)
    sampled_files = files[::stride]
    rows_per_file = SAMPLE_ROWS / len(sampled_files)
    frames = []
    for file in sampled_files:
        without_null_markers = file.source.model_copy(update={"null_values": ()})
        rows = 0
        for frame in replace(file, source=without_null_markers).raw(names):
            frames.append(frame.select(names))
            rows += len(frame)
            if rows >= rows_per_file:
                break
    if all(frame.is_empty() for frame in frames):
        raise DataRefused(f"{files[0].path}: a header, but no rows.")
    return pl.DataFrame([_concat_batches([frame[name] for frame in frames]) for name in names])


def guess_spelling(sample: pl.DataFrame, file: SourceFile, label: str) -> tuple[pl.DataFrame, Source]:
    """Guess the source's `null_values`, `lists` and `numbers`. Give the sample as they read it, and that source."""
    null_markers = guess_null_markers(sample, label)
    sample = _with_nulls(sample, null_markers or DEFAULT_NULL_VALUES)
    sample, lists = _guess_lists(sample, label)
    sample, numbers = _guess_numbers(sample, file, label)
    source = file.source.model_copy(update={"null_values": null_markers or None, "lists": lists, "numbers": numbers})
    return sample, source


def _with_nulls(sample: pl.DataFrame, null_markers: Collection[str]) -> pl.DataFrame:
    """Make the markers null. As the reader does, drop the rows in which nothing is left."""
    sample = sample.with_columns(respell(values, null_markers=null_markers).values for values in sample)
    return sample.filter(pl.any_horizontal(values.is_not_null() for values in sample))


def _guess_lists(sample: pl.DataFrame, label: str) -> tuple[pl.DataFrame, dict[str, str]]:
    """Give the sample with its lists taken apart, and how each such column writes them."""
    spellings = {}
    for text in sample.get_columns():
        spelling = guess_list_spelling(text)
        if not spelling:
            continue
        lists = respell(text, null_markers=None, list_spelling=spelling)
        if lists.first_misfit() is None or text.name == label:  # a malformed label is refused later, with its line
            spellings[text.name] = spelling
            sample = sample.with_columns(lists.values.alias(text.name))
        else:  # as a struct, the column is left out for its nested values
            sample = sample.with_columns(text.to_frame().to_struct(text.name))
    return sample, spellings


def _guess_numbers(sample: pl.DataFrame, file: SourceFile, label: str) -> tuple[pl.DataFrame, dict[str, NumberMarks]]:
    """Give the sample with its numbers written plainly, and the marks of each column that needs them stated."""
    marks_by_column = guess_number_marks(sample, file.source, is_delimited=file.format == "csv")
    if label in marks_by_column and not sample[label].str.contains("[.,]").any():  # a class never grows to a thousand
        del marks_by_column[label]
    plain = [plain_numbers(marks, sample[name]).values.alias(name) for name, marks in marks_by_column.items()]
    return sample.with_columns(plain), marks_by_column


def _concat_batches(batches: list[pl.Series]) -> pl.Series:
    """Join one column's batches. Where their types have nothing in common, those unlike the first count as empty."""
    first = next((batch for batch in batches if batch.count()), batches[0])
    alike = [batch if batch.count() and _can_concat(batch, first) else first.clear(len(batch)) for batch in batches]
    return pl.concat([batch.to_frame() for batch in alike], how="vertical_relaxed").to_series()


def _can_concat(first: pl.Series, second: pl.Series) -> bool:
    return first.dtype == second.dtype or not (first.dtype.is_nested() or second.dtype.is_nested())
