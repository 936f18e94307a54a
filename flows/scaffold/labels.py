"""Guesses the task from the kind of label, and which class of a binary label is the positive one."""

from collections import Counter

import polars as pl

from ...features.settings import Classes, Table
from ...features.sources.columns import label_column
from ...features.sources.reading import SourceFile
from ...features.values.booleans import FALSE_WORDS, TRUE_WORDS
from ...features.values.keys import key_column
from ...features.values.lists import LIST_SEPARATOR
from ...infra.errors import DataRefused, UsageError
from ...trainers.tasks import TASKS, Task

_MAX_CLASSES = 10  # up to here, the values beyond two are taken for faults in a binary label


def guess_task(label: pl.Series) -> Task:
    """Choose the task by the kind of label. One that has several values in some row holds sets."""
    has_sets = label.dtype.is_nested() or key_column(label).str.contains(LIST_SEPARATOR, literal=True).any()
    return _usual_task("sets" if has_sets else "binary")


def default_model_name(task: Task) -> str:
    """Name a model after its task, or "ctr" as ad teams call the usual binary model."""
    return "ctr" if task is _usual_task("binary") else task.name


def guess_classes(files: list[SourceFile], label: str) -> tuple[Classes, str]:
    """Give the two classes, and a note of how many rows are positive. Every row counts, since those may be rare."""
    counts = _count_values(files, label)
    spellings: dict[str, list[str]] = {}  # of each class, which upper and lower case do not tell apart
    for word, _ in counts.most_common():
        spellings.setdefault(word.lower(), []).append(word)
    if len(spellings) < 2:
        raise DataRefused(
            f'{files[0].source.path}: column "{label}" has {len(spellings)} of the two classes that a model needs.'
        )
    if len(spellings) > _MAX_CLASSES:
        raise UsageError(
            f'"{label}" has {len(spellings):,} values, not two. '
            f"If it is the label, add --task {_usual_task('sets').name}."
        )

    common_spellings, rare_spellings, *others = spellings.values()
    classes = _order_classes(common=common_spellings[0], rare=rare_spellings[0])
    if others:
        rows = sum(counts[word] for words in others for word in words)
        _refuse_third_value(files, label, classes, rows=rows)
    return classes, f"{counts[classes.positive[0]] / counts.total():.2%} of rows are positive"


def _usual_task(label_kind: str) -> Task:
    """Give the first task that is registered for a kind of label, which is the built-in one."""
    return next(task for task in TASKS.values() if task.label_kind == label_kind)


def _count_values(files: list[SourceFile], label: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for file in files:
        for frame in file.raw([label]):
            if frame[label].dtype.is_nested():
                raise UsageError(f'"{label}" holds lists, so it is a label for --task {_usual_task("sets").name}.')
            words = key_column(frame[label]).drop_nulls().alias("word")
            counts.update(dict(words.value_counts().iter_rows()))
    return counts


def _order_classes(*, common: str, rare: str) -> Classes:
    """Take the rare class as the positive one, unless the words say otherwise, as "yes" and ">50K" do."""
    common_sounds_positive = common.lower() in TRUE_WORDS or rare.lower() in FALSE_WORDS or common.startswith(">")
    if common_sounds_positive and rare.lower() not in TRUE_WORDS:
        return Classes(positive=(common,), negative=(rare,))
    return Classes(positive=(rare,), negative=(common,))


def _refuse_third_value(files: list[SourceFile], label: str, classes: Classes, *, rows: int) -> None:
    """Read the label again, to name the first line that has neither class."""
    column = label_column(Table.model_construct(label=label, classes=classes), label_kind="binary")
    for file in files:
        for batch in file.typed([column]):
            if batch.misfits:
                raise DataRefused(f"{file.explain(batch.misfits[0])} ({rows:,} rows have a third value)")
