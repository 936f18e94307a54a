"""What the file of a kind of input supplies."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import polars as pl

from ..settings import INPUT_KINDS
from ..values.types import Typed


@dataclass(frozen=True, kw_only=True)
class InputReader:
    """Reads raw values into one of the network's three forms, in the same way from a column and from a request.

    | form   | `read_column` gives            | `read_value` gives        | missing  |
    | ------ | ------------------------------ | ------------------------- | -------- |
    | number | `pl.Float64`                   | a float                   | null/NaN |
    | key    | `pl.String`                    | a str                     | null     |
    | list   | `values.lists.WEIGHTED_LIST`   | a list of (key, weight)   | empty    |

    Both must accept null, and must leave a value that they have already read as it is, because a rollout sends
    typed rows to the replicas as requests.
    """

    # Reads a file's or a frame's column. Its `__name__` is stored in snapshots, so it must differ between kinds.
    read_column: Callable[[pl.Series], Typed]
    # Reads one decoded JSON value. It runs for every row of every request, so it must not call Polars.
    # It refuses a value with a `TypeError` whose message completes the sentence "... must be".
    read_value: Callable[[Any], Any]
    json_schema: dict[str, Any]  # of the values that `read_value` accepts, for the OpenAPI document
    expected: str  # completes the sentence "... which is not", of a column's value that does not fit
    advice: str = "Fix the value."
    # Marks values that fit but cannot be meant, from the raw and the typed column, or gives None if there are none.
    # Only training refuses them, since a stored version may have learnt from such values.
    find_mistakes: Callable[[pl.Series, pl.Series], pl.Series | None] | None = None


def reader_of(kind: str) -> InputReader:
    """Load the reader of a kind, which is a key of `INPUT_KINDS`."""
    return import_module(INPUT_KINDS[kind].module).READER
