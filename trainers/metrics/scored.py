"""A model's logits on labelled rows, laid out for reading one label at a time."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...features.rows import Ragged

IN_MEMORY_VALUES = 1 << 24  # a larger matrix goes to a temporary file


@dataclass(frozen=True)
class Scored:
    labels: Sequence[str]
    matrix: np.ndarray  # (labels, all rows) of logits
    positives: Sequence[np.ndarray]  # per label, its positive rows
    kept: np.ndarray  # (all rows,) bool: the rows in view

    @classmethod
    def collect(cls, labels: Sequence[str], rows: int, batches: Iterable[tuple[np.ndarray, Ragged]]) -> "Scored":
        """Gather batches of (rows, labels) logits, each with its true labels. They hold `rows` rows in all."""
        matrix = _empty_matrix(len(labels), rows)
        row_parts = [np.zeros(0, np.int64)]  # these two list each positive's row and label
        label_parts = [np.zeros(0, np.int32)]
        start = 0
        for logits, truth in batches:
            matrix[:, start : start + len(logits)] = logits.T
            row_parts.append(start + truth.row_of_item())
            label_parts.append(truth.values)
            start += len(logits)
        positive_labels = np.concatenate(label_parts)
        rows_by_label = np.concatenate(row_parts)[np.argsort(positive_labels, kind="stable")]
        label_ends = np.bincount(positive_labels, minlength=len(labels)).cumsum()
        return cls(labels, matrix, positives=np.split(rows_by_label, label_ends[:-1]), kept=np.ones(rows, bool))

    def where(self, rows: np.ndarray) -> "Scored":
        """Narrow the view by a mask over all rows."""
        return replace(self, kept=self.kept & rows)

    def label(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Give one label's logits and truth, for the rows in view."""
        truth = np.zeros(len(self.kept), bool)
        truth[self.positives[index]] = True
        return np.asarray(self.matrix[index])[self.kept], truth[self.kept]

    def each_label(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return map(self.label, range(len(self.labels)))


def _empty_matrix(labels: int, rows: int) -> np.ndarray:
    if labels * rows <= IN_MEMORY_VALUES:
        return np.empty((labels, rows), np.float32)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, np.float32, "w+", shape=(labels, rows))
