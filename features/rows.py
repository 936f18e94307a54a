"""The network's fields, and rows of them as arrays: in memory, and as memory-mapped shards. Needs NumPy alone."""

import json
import zlib
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

from ..infra.errors import AdloomError

LAYOUT = "layout.json"  # in a shard's folder

FieldKind = Literal["numeric", "categorical", "list"]


@dataclass(frozen=True)
class Field:
    """One input of the network. Fields that name one table give a key the same id, and so the same embedding."""

    name: str
    kind: FieldKind
    table: str | None  # None for a numeric field


def names_of(fields: Iterable[Field], kind: FieldKind) -> tuple[str, ...]:
    """Name the fields of one kind, in the order of their places in `Rows`."""
    return tuple(field.name for field in fields if field.kind == kind)


def table_names(fields: Iterable[Field]) -> tuple[str, ...]:
    """Name the tables, in the order in which their ids are numbered."""
    return tuple(dict.fromkeys(field.table for field in fields if field.table is not None))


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
        new_starts = np.cumsum(lengths) - lengths
        items = np.repeat(starts - new_starts, lengths) + np.arange(lengths.sum())
        return Ragged.of_lengths(lengths, self.values[items], self.weights[items])

    def __add__(self, other: "Ragged") -> "Ragged":
        return Ragged(
            offsets=np.concatenate([self.offsets, other.offsets[1:] + self.offsets[-1]]),
            values=np.concatenate([self.values, other.values]),
            weights=np.concatenate([self.weights, other.weights]),
        )

    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def row_of_item(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.offsets) - 1), self.lengths())


@dataclass(frozen=True)
class Rows:
    """The fields' values, packed by kind for speed. `names_of` says which field has which place.

    Before encoding, they are float64 numbers and uint64 hashes of keys. After it, they are float32 and int32 ids.
    """

    numeric: np.ndarray  # (rows, numeric fields); NaN is missing
    categorical: np.ndarray  # (rows, categorical fields)
    lists: tuple[Ragged, ...] = ()

    def __len__(self) -> int:
        return len(self.numeric)

    def __getitem__(self, rows: slice | np.ndarray) -> "Rows":
        lists = tuple(ragged[rows] for ragged in self.lists)
        return Rows(_take(self.numeric, rows), _take(self.categorical, rows), lists)

    def __add__(self, other: "Rows") -> "Rows":
        return Rows(
            numeric=np.concatenate([self.numeric, other.numeric]),
            categorical=np.concatenate([self.categorical, other.categorical]),
            lists=tuple(first + second for first, second in zip(self.lists, other.lists, strict=True)),
        )


@dataclass(frozen=True)
class Examples:
    """Rows with their labels. A binary label counts as a set that holds label 0, or is empty."""

    rows: Rows
    labels: Ragged  # the indices of each row's positive labels
    weights: np.ndarray  # (rows,) float32

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | np.ndarray) -> "Examples":
        return Examples(self.rows[rows], self.labels[rows], self.weights[rows])

    def __add__(self, other: "Examples") -> "Examples":
        """Join both, in memory."""
        weights = np.concatenate([self.weights, other.weights])
        return Examples(self.rows + other.rows, self.labels + other.labels, weights)

    def targets(self, labels: int) -> np.ndarray:
        """Give the labels as a (rows, labels) matrix of 0 and 1."""
        dense = np.zeros((len(self), labels), np.float32)
        dense[self.labels.row_of_item(), self.labels.values] = 1
        return dense


def _take(array: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
    return array[rows] if isinstance(rows, slice) else array.take(rows, axis=0)  # `take` is the faster gather


@dataclass
class _ArrayLayout:
    """How to read one raw file of a shard."""

    dtype: str
    shape: list[int]
    checksum: int = 0


def write_shard(batches: Iterable[Examples], folder: Path) -> None:
    """Append every batch's arrays to one raw file each, and describe those files in `LAYOUT`."""
    folder.mkdir(parents=True)
    layout: dict[str, _ArrayLayout] = {}
    files: dict[str, BinaryIO] = {}
    with ExitStack() as stack:
        for batch in batches:
            for name, array in _arrays_to_append(batch, layout).items():
                if name not in files:
                    files[name] = stack.enter_context((folder / name).open("wb"))
                    layout[name] = _ArrayLayout(array.dtype.str, shape=[0, *array.shape[1:]])
                contiguous = np.ascontiguousarray(array)
                files[name].write(contiguous)
                layout[name].checksum = zlib.crc32(contiguous.data, layout[name].checksum)
                layout[name].shape[0] += len(contiguous)
    (folder / LAYOUT).write_text(json.dumps({name: asdict(array) for name, array in layout.items()}))


def open_shard(folder: Path) -> Examples:
    """Map a shard into memory, once its files match their checksums."""
    try:
        layout = json.loads((folder / LAYOUT).read_text())
        arrays = {name: _mapped(folder / name, _ArrayLayout(**array)) for name, array in layout.items()}
    except (OSError, ValueError) as error:
        raise AdloomError(f"The shard in {folder} is damaged: {error}\nRun again, which writes it anew.") from error

    def ragged(name: str) -> Ragged:
        return Ragged(arrays[f"{name}.offsets"], arrays[f"{name}.values"], arrays[f"{name}.weights"])

    list_count = sum(name.startswith("list") and name.endswith(".values") for name in arrays)
    lists = tuple(ragged(f"list{index}") for index in range(list_count))
    return Examples(Rows(arrays["numeric"], arrays["categorical"], lists), ragged("labels"), arrays["weights"])


def _arrays_to_append(batch: Examples, written: dict[str, _ArrayLayout]) -> dict[str, np.ndarray]:
    """Name a batch's arrays by their files. Its offsets go on from the items that are written already."""
    arrays = {"numeric": batch.rows.numeric, "categorical": batch.rows.categorical, "weights": batch.weights}
    lists = {f"list{index}": ragged for index, ragged in enumerate(batch.rows.lists)}
    for name, ragged in ({"labels": batch.labels} | lists).items():
        earlier_items = written.get(f"{name}.values")
        arrays[f"{name}.offsets"] = ragged.offsets[1:] + earlier_items.shape[0] if earlier_items else ragged.offsets
        arrays[f"{name}.values"] = ragged.values
        arrays[f"{name}.weights"] = ragged.weights
    return arrays


def _mapped(file: Path, layout: _ArrayLayout) -> np.ndarray:
    if 0 in layout.shape:  # an empty file cannot be mapped
        array = np.empty(layout.shape, layout.dtype)
    else:  # copy-on-write, because torch warns of read-only arrays
        array = np.asarray(np.memmap(file, layout.dtype, mode="c", shape=tuple(layout.shape)))
    if zlib.crc32(array.data) != layout.checksum:
        raise ValueError(f"{file.name} does not match its checksum.")
    return array
