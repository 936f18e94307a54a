"""The stable 64-bit hash of keys: FNV-1a over UTF-8, then SplitMix64's finalizer.

Bundles store these hashes and splits follow them, so the function can never change.
"""

from collections.abc import Sequence

import numba
import numpy as np
import polars as pl

from ..values.keys import flattened

HASH_NAME = "fnv1a-splitmix64"
MISSING = 0  # the hash of no key


@numba.njit(cache=True)
def scramble(value: np.uint64) -> np.uint64:
    """Mix the bits of a value with SplitMix64's finalizer."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@numba.njit(cache=True, nogil=True)
def _hash_spans(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Hash each span of bytes, `data[offsets[i]:offsets[i + 1]]`. An empty one gives `MISSING`."""
    hashes = np.zeros(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        if offsets[row + 1] > offsets[row]:
            value = np.uint64(0xCBF29CE484222325)  # FNV's offset basis
            for position in range(offsets[row], offsets[row + 1]):
                value = (value ^ np.uint64(data[position])) * np.uint64(0x100000001B3)  # FNV's prime
            hashes[row] = scramble(value)
    return hashes


@numba.njit(cache=True, nogil=True)
def combine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Hash each pair of hashes, in a way in which their order counts."""
    hashes = np.empty(len(first), np.uint64)
    for row in range(len(first)):
        hashes[row] = scramble(scramble(first[row] + np.uint64(0x9E3779B97F4A7C15)) ^ second[row])
    return hashes


def hash_column(keys: pl.Series) -> np.ndarray:
    """Hash a column of keys, straight from Arrow's buffers."""
    text = flattened(keys.fill_null(""))
    _, offsets, data = text.buffers()
    offsets = np.frombuffer(offsets, np.int64)[text.offset : text.offset + len(text) + 1]
    return _hash_spans(np.frombuffer(data or b"", np.uint8), offsets.copy())


def hash_keys(keys: Sequence[str | None]) -> np.ndarray:
    """Hash keys that are Python objects, as a request's are. The result is that of `hash_column`."""
    encoded = [key.encode() if key else b"" for key in keys]
    offsets = np.array([0, *map(len, encoded)], np.int64).cumsum()
    return _hash_spans(np.frombuffer(b"".join(encoded), np.uint8), offsets)
