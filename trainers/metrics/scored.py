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
        """From batches of (rows, labels) logits with their true labels."""
        shape = len(labels), rows
        if len(labels) * rows <= IN_MEMORY_VALUES:
            matrix = np.empty(shape, np.float32)
        else:
            with tempfile.TemporaryFile() as file:
                matrix = np.memmap(file, np.float32, "w+", shape=shape)
        done, row_parts, label_parts = 0, [np.zeros(0, np.int64)], [np.zeros(0, np.int32)]
        for logits, truth in batches:
            matrix[:, done : done + len(logits)] = logits.T
            row_parts.append(done + truth.row_of_item())
            label_parts.append(truth.values)
            done += len(logits)
        label = np.concatenate(label_parts)
        by_label = np.concatenate(row_parts)[np.argsort(label, kind="stable")]
        positives = np.split(by_label, np.bincount(label, minlength=len(labels)).cumsum()[:-1])
        return cls(labels, matrix, positives, np.ones(rows, bool))

    def where(self, rows: np.ndarray) -> "Scored":
        """Narrowed by a mask over all rows."""
        return replace(self, kept=self.kept & rows)

    def label(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The logits and the truth of the rows in view."""
        truth = np.zeros(len(self.kept), bool)
        truth[self.positives[index]] = True
        return np.asarray(self.matrix[index])[self.kept], truth[self.kept]

    def each_label(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return map(self.label, range(len(self.labels)))
