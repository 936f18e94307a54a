"""Encoded rows, in memory and as memory-mapped shards. Needs NumPy alone."""

import json
import zlib
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..infra.errors import AdloomError


@dataclass(frozen=True)
class Ragged:
    """A list per row: row i holds `values[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray  # (rows + 1,) int64, from 0
    values: np.ndarray  # (items,)
    weights: np.ndarray  # (items,) float32

    @classmethod
    def of_lengths(cls, lengths: Sequence[int] | np.ndarray, values: np.ndarray, weights: np.ndarray) -> "Ragged":
        return cls(np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]), values, weights)

    def __getitem__(self, rows: slice | np.ndarray) -> "Ragged":
        starts = self.offsets[:-1][rows]
        lengths = self.offsets[1:][rows] - starts
        items = np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
        return Ragged.of_lengths(lengths, self.values[items], self.weights[items])

    def __add__(self, other: "Ragged") -> "Ragged":
        offsets = np.concatenate([self.offsets, other.offsets[1:] + self.offsets[-1]])
        return Ragged(
            offsets, np.concatenate([self.values, other.values]), np.concatenate([self.weights, other.weights])
        )

    def row_of_item(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))


@dataclass(frozen=True)
class Rows:
    """Inputs by kind. Before encoding: float64 values and uint64 key hashes. After: float32 and int32 ids."""

    numeric: np.ndarray  # (rows, numeric fields); NaN is missing
    categorical: np.ndarray  # (rows, categorical fields)
    lists: tuple[Ragged, ...] = ()

    def __len__(self) -> int:
        return len(self.numeric)

    def __getitem__(self, rows: slice | np.ndarray) -> "Rows":
        return Rows(_take(self.numeric, rows), _take(self.categorical, rows), tuple(r[rows] for r in self.lists))


@dataclass(frozen=True)
class Examples:
    """Rows with their answers. A click is the one label of its task."""

    rows: Rows
    labels: Ragged  # the indices of each row's positive labels
    weights: np.ndarray  # (rows,) float32

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | np.ndarray) -> "Examples":
        return Examples(self.rows[rows], self.labels[rows], self.weights[rows])

    def __add__(self, other: "Examples") -> "Examples":
        """Both, in memory."""
        ours, theirs = self.rows, other.rows
        numeric, keys = (
            np.concatenate([ours.numeric, theirs.numeric]),
            np.concatenate([ours.categorical, theirs.categorical]),
        )
        rows = Rows(numeric, keys, tuple(a + b for a, b in zip(ours.lists, theirs.lists, strict=True)))
        return Examples(rows, self.labels + other.labels, np.concatenate([self.weights, other.weights]))

    def targets(self, labels: int) -> np.ndarray:
        """(rows, labels), 0 or 1."""
        dense = np.zeros((len(self), labels), np.float32)
        dense[self.labels.row_of_item(), self.labels.values] = 1
        return dense


def _take(array: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
    return array[rows] if isinstance(rows, slice) else array.take(rows, axis=0)  # `take` is the faster gather


def write_shard(batches: Iterable[Examples], folder: Path) -> None:
    """Append every batch's arrays to one raw file each, described by `layout.json`."""
    folder.mkdir(parents=True)
    layout: dict[str, tuple[str, list[int]]] = {}
    checksums: dict[str, int] = {}
    with ExitStack() as stack:
        files = {}
        for batch in batches:
            rows = batch.rows
            arrays = {"numeric": rows.numeric, "categorical": rows.categorical, "weights": batch.weights}
            for name, ragged in [("labels", batch.labels), *((f"list{i}", r) for i, r in enumerate(rows.lists))]:
                offsets = ragged.offsets[1:] + layout[f"{name}.values"][1][0] if files else ragged.offsets
                parts = {"offsets": offsets, "values": ragged.values, "weights": ragged.weights}
                arrays |= {f"{name}.{part}": array for part, array in parts.items()}
            for name, array in arrays.items():
                if name not in files:
                    files[name] = stack.enter_context((folder / name).open("wb"))
                    layout[name] = array.dtype.str, [0, *array.shape[1:]]
                files[name].write(array := np.ascontiguousarray(array))
                checksums[name] = zlib.crc32(array.data, checksums.get(name, 0))
                layout[name][1][0] += len(array)
    (folder / "layout.json").write_text(json.dumps({name: [*layout[name], checksums[name]] for name in layout}))


def open_shard(folder: Path) -> Examples:
    try:
        layout = json.loads((folder / "layout.json").read_text())
        arrays = {name: _mapped(folder / name, *described) for name, described in layout.items()}
    except (OSError, ValueError) as error:
        raise AdloomError(f"The shard in {folder} is damaged: {error}\nRun again, which writes it anew.") from error

    def ragged(name: str) -> Ragged:
        return Ragged(arrays[f"{name}.offsets"], arrays[f"{name}.values"], arrays[f"{name}.weights"])

    lists = tuple(ragged(f"list{i}") for i in range(len(arrays)) if f"list{i}.values" in arrays)
    return Examples(Rows(arrays["numeric"], arrays["categorical"], lists), ragged("labels"), arrays["weights"])


def _mapped(file: Path, dtype: str, shape: list[int], checksum: int) -> np.ndarray:
    # An empty file cannot be mapped. Copy-on-write, because torch warns of read-only arrays.
    array = np.asarray(np.memmap(file, dtype, "c", shape=tuple(shape))) if all(shape) else np.empty(shape, dtype)
    if zlib.crc32(array.data) != checksum:
        raise ValueError(f"{file.name} does not match its checksum.")
    return array
