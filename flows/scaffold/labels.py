"""Works out a label's task and classes."""

from collections import Counter

import polars as pl

from ...features.keys import key_column
from ...features.settings import Classes, Table
from ...features.sources.columns import label_column
from ...features.sources.reading import SourceFile
from ...features.values.labels import DEFAULT_CLASSES
from ...features.values.lists import LIST_SEPARATOR
from ...infra.errors import DataRefused, UsageError


def task_of(label: pl.Series) -> str:
    """A label with several values in a row is for segments."""
    if label.dtype.is_nested() or key_column(label).str.contains(LIST_SEPARATOR, literal=True).any():
        return "segments"
    return "click"


def classes_of(files: list[SourceFile], label: str) -> tuple[Classes, str]:
    """Give the two classes, and a note of how many rows are positive. Every row counts, since those may be rare."""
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
