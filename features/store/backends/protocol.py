"""What the online store needs of a backend."""

from collections.abc import Iterable, Sequence
from typing import Protocol

Chunk = dict[str, bytes]  # packed rows by key, which are written in one statement
MAX_KEYS = 10_000  # in one statement. This is under SQLite's limit on variables, and brief for Redis.


class Backend(Protocol):
    """Readers see all of a write or none of it, even if the writer is killed."""

    largest_amendment: float  # in rows. A larger one would keep readers waiting, so replace the collection instead.

    def get(self, collection: str, keys: Sequence[str]) -> list[bytes | None]:
        """Give the value of each key, in order, or None where there is none."""
        ...

    def count(self, collection: str) -> int:
        """Count a collection's keys."""
        ...

    def amend(
        self, collection: str, chunks: Iterable[Chunk], removed: Sequence[str], only_if: tuple[str, bytes]
    ) -> bool:
        """Write and remove rows if the collection still holds the key and value `only_if`, and say whether it did."""
        ...

    def replace(self, collection: str, chunks: Iterable[Chunk]) -> None:
        """Make the collection hold these rows and no others."""

    def evicting_policy(self) -> str | None:
        """Name the setting under which the backend may drop a collection by itself, if it has one."""
