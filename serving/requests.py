"""Request bodies: their limits, their shape, and the values inside them."""

from typing import Annotated, Any, Literal

import msgspec

from ..features.keys import key_of
from ..features.values.lists import LIST_SEPARATOR

MAX_BODY_BYTES = 8 << 20
MAX_ROWS = 10_000
MAX_SCORES = 1_000_000  # rows × labels
REPLAY_HEADER = "x-adloom-replay"  # marks a rollout's own requests, which are not live traffic

Scalar = str | int | float | bool | None
Items = list[tuple[str, float]]


class Refusal(Exception):
    """An answer other than 200."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


class PredictRequest(msgspec.Struct, forbid_unknown_fields=True):
    """Scores for some rows. `context` holds inputs that every row shares."""

    rows: list[dict[str, Any]]
    context: dict[str, Any] = {}
    top_k: Annotated[int, msgspec.Meta(ge=1)] | None = None
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | Literal["fitted"] | None = None
    segments: list[str] | None = None


class LookupRequest(msgspec.Struct, forbid_unknown_fields=True):
    """A key is one value or, for a view with several entity columns, a list of them."""

    keys: list[Scalar | list[Scalar]]


def decode[Body](body: bytes, decoder: msgspec.json.Decoder[Body]) -> Body:
    try:
        return decoder.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refusal(422, f"The body is not a valid request: {error}") from None
    except RecursionError:
        raise Refusal(422, "The body is nested too deeply.") from None


def most_rows(labels: int) -> int:
    return min(MAX_ROWS, max(1, MAX_SCORES // labels))


def check_size(rows: int, labels: int = 1) -> None:
    if rows > (most := most_rows(labels)):
        raise Refusal(413, f"{rows:,} rows, where a request may hold {most:,}. Send them in parts.")


def as_number(value: Any) -> float:
    if type(value) is float:
        return value
    if value is None:
        return float("nan")
    if isinstance(value, int) and abs(value) < 1 << 1000:
        return float(value)
    raise TypeError("a number or null")


def as_key(value: Any) -> str | None:
    if isinstance(value, list | dict):
        raise TypeError("text, a number or null")
    return key_of(value)


def as_items(value: Any) -> Items:
    """A list of keys or of weighted keys, an object of keys and their weights, or text such as "a|b"."""
    try:
        if isinstance(value, dict):
            pairs = [(as_key(key), as_number(weight)) for key, weight in value.items() if weight is not None]
        else:
            keys = value if isinstance(value, list) else (as_key(value) or "").split(LIST_SEPARATOR)
            pairs = [_weighted(key) if isinstance(key, list | dict) else (key_of(key), 1.0) for key in keys]
    except TypeError:
        raise TypeError("a list of keys, or an object of keys and their weights") from None
    return [(key, weight) for key, weight in pairs if key]


def _weighted(item: list[Any] | dict[str, Any]) -> tuple[str | None, float]:
    """Read a list's item that has a weight, in the shapes that JSON Lines may have."""
    match item:
        case {"key": key, "weight": weight} | {"key": key, "value": weight} | [str(key), weight]:
            if len(item) == 2 and weight is not None:
                return as_key(key), as_number(weight)
    raise TypeError


def as_sent(value: Any) -> Any:
    """A typed value as a client would write it. A list becomes its keys, or an object if it has weights."""
    if not isinstance(value, list):
        return value
    if all(item["weight"] == 1 for item in value):
        return [item["key"] for item in value]
    return {item["key"]: item["weight"] for item in value}
