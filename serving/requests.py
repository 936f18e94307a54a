"""Request bodies: their limits and their shape. The values inside them are read by `features/requests/`."""

from typing import Annotated, Any, Literal

import msgspec

MAX_BODY_BYTES = 8 << 20
MAX_ROWS = 10_000
MAX_SCORES = 1_000_000  # rows × labels
REPLAY_HEADER = "x-adloom-replay"  # marks a rollout's own requests, which are not live traffic

Scalar = str | int | float | bool | None


class Refusal(Exception):
    """An answer other than 200."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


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
    """Parse a body and check its shape, or refuse it."""
    try:
        return decoder.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refusal(422, f"The body is not a valid request: {error}") from None
    except RecursionError:
        raise Refusal(422, "The body is nested too deeply.") from None


def most_rows(labels: int) -> int:
    """Give the most rows that one request may hold, for a model with this many labels."""
    return min(MAX_ROWS, max(1, MAX_SCORES // labels))


def check_size(rows: int, labels: int = 1) -> None:
    """Refuse a request that has too many rows."""
    most = most_rows(labels)
    if rows > most:
        raise Refusal(413, f"{rows:,} rows, where a request may hold {most:,}. Send them in parts.")
