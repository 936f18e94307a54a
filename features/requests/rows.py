"""A request's rows, as a client writes them."""

from typing import Any, NamedTuple

Row = dict[str, Any]  # decoded JSON values, by column


class RequestRows(NamedTuple):
    rows: list[Row]
    context: Row  # values that every row shares, unless it has its own


class BadRow(Exception):
    """A row, or the context, lacks an input or has a value that does not fit. The message says which."""

    @classmethod
    def lacking(cls, index: int, name: str, needed_for: str | None = None) -> BadRow:
        """Say that a row lacks a column, which may be one that the input `needed_for` is derived from."""
        reason = f', from which "{needed_for}" is derived' if needed_for not in (None, name) else ""
        return cls(f'rows[{index}] has no "{name}"{reason}. Send it in the row or the context; null means missing.')

    @classmethod
    def misfit(cls, index: int | None, name: str, value: Any, expected: object) -> BadRow:
        """Say that a value is not what its column takes."""
        return cls(f"{place_of(index)}: {quote(name, value)}, and must be {expected}.")


def place_of(index: int | None) -> str:
    """Name a row of a request for a message. None stands for the context."""
    return "context" if index is None else f"rows[{index}]"


def quote(name: str, value: Any) -> str:
    """Show a column's value in a message."""
    return f'"{name}" is {repr(value)[:60]}'


def as_sent(value: Any) -> Any:
    """Write a typed value as a client would. A list becomes its keys, or an object if it has weights."""
    if not isinstance(value, list):
        return value
    if all(item["weight"] == 1 for item in value):
        return [item["key"] for item in value]
    return {item["key"]: item["weight"] for item in value}
