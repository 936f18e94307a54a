"""The online store's rows, each packed into one value. Serving and Feast's plug-ins both go through here.

Beside a view's rows lies its "edition": a text that changes with every write. Readers use it to tell whether their
cache still holds, and writers to tell whether another has come in between.
"""

import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec

from ...infra.errors import StoreUnreachable
from ...infra.workspace import Workspace
from ..settings import View
from .backends import open_backend
from .backends.protocol import Chunk

Key = Sequence[str | None]  # a value for each entity column
CACHED_ROWS = 100_000  # per view
_EDITION_KEY = ""  # no entity has this key. If it is missing, so is the whole view.
_BEFORE_ALL_TIME = -(1 << 63)


class OnlineRow(msgspec.Struct, array_like=True, gc=False):
    """One entity's features. It is stored as a MessagePack array, so the order of the fields is fixed."""

    stamped: int  # the time of the values, in microseconds since 1970
    expires: int | None  # the last microsecond of its TTL, by the clock
    values: tuple[Any, ...]  # in the order of the view's `names`


Rows = Iterable[tuple[Key, OnlineRow]]
_Cache = dict[str | None, OnlineRow | None]  # by key as text. An unknown entity is cached too, as None.


def online_address(workspace: Workspace) -> str:
    """Give the Redis URL, or else the path of the SQLite file."""
    return workspace.redis_url or str(workspace.folder("feast") / "online.db")


def feast_name(name: str) -> str:
    """Respell a view's name as Feast allows: without hyphens, and without the "__" that it puts before a feature.

    >>> feast_name("user--profile_")
    'user_profile'
    """
    words = name.replace("-", " ").replace("_", " ").split()
    return "_".join(words)


def view_id(name: str, view: View) -> str:
    """Name one definition of a view. Each is stored apart, so an edit never changes what a serving version receives."""
    return f"{feast_name(name)}_{view.digest()[:8]}"


def new_edition(as_of: datetime) -> str:
    """Make an edition, which also records the present that its rows are for."""
    return f"{as_of.isoformat()} {secrets.token_hex(4)}"


class OnlineRows:
    """Reads and writes one project's online rows. Each method's `view` is a view id."""

    def __init__(
        self, address: str, project: str, cached_rows: int = CACHED_ROWS, deadline_s: float | None = None
    ) -> None:
        self._backend = open_backend(address, deadline_s)
        self._prefix = f"{project}:"  # projects may share a Redis
        self._cached_rows = cached_rows
        self._decode = msgspec.msgpack.Decoder(OnlineRow).decode
        self._encode = msgspec.msgpack.Encoder().encode
        self._caches: dict[str, tuple[bytes, _Cache]] = {}  # by view, with the edition that each is of

    def read(self, view: str, keys: Sequence[Key], expired: bool = False) -> list[OnlineRow | None]:
        """Give each key's row, or None for an unknown entity. A row past its TTL is None too, unless `expired` is set.

        One round trip fetches the rows that are not cached, and the edition that says if the cache still holds.
        """
        has_one_column = keys and len(keys[0]) == 1  # the usual case, which spares a call for each key
        texts = [key[0] for key in keys] if has_one_column else list(map(_key_text, keys))
        cached_edition, cache = self._caches.get(view, (b"", {}))
        uncached = [text for text in set(texts).difference(cache) if text]
        edition, *packed = self._backend.get(self._prefix + view, [_EDITION_KEY, *uncached])
        if edition is None:
            raise _not_online(view)
        if cache and edition != cached_edition:
            self._caches.pop(view, None)
            return self.read(view, keys, expired)

        cache.update(zip(uncached, [self._decode(row) if row else None for row in packed], strict=True))
        self._caches[view] = (edition, cache if len(cache) <= self._cached_rows else {})  # a full cache starts afresh
        now = _BEFORE_ALL_TIME if expired else time.time_ns() // 1000
        return [row if row and (row.expires is None or now <= row.expires) else None for row in map(cache.get, texts)]

    def replace(self, view: str, chunks: Iterable[Rows], edition: str) -> None:
        """Make the view hold these rows and no others, all at once."""
        self._backend.replace(self._prefix + view, self._packed(chunks, edition))

    def amend(self, view: str, chunks: Iterable[Rows], removed: Iterable[Key], *, old: str, new: str) -> bool:
        """Turn the `old` edition into a `new` one, all at once. If `old` is gone, write nothing and give False."""
        removed_texts = [text for text in map(_key_text, removed) if text]
        return self._backend.amend(
            self._prefix + view, self._packed(chunks, new), removed_texts, only_if=(_EDITION_KEY, old.encode())
        )

    def merge(self, view: str, rows: Rows) -> None:
        """Write rows into a view that is online, but never an older one over a newer one."""
        rows = sorted(rows, key=lambda item: item[1].stamped)  # of two rows with one key, the last written stays
        keys = [key for key, _ in rows]
        while edition := self.edition(view):  # it repeats whenever another writer has come in between
            stored_rows = self.read(view, keys, expired=True)
            newer = [
                (key, row)
                for (key, row), stored in zip(rows, stored_rows, strict=True)
                if stored is None or row.stamped >= stored.stamped
            ]
            if self.amend(view, [newer], removed=[], old=edition, new=new_edition(_time_of(edition))):
                return
        raise _not_online(view)  # these rows alone would pass for the whole view

    @property
    def largest_amendment(self) -> float:
        """The most rows that `amend` should be given."""
        return self._backend.largest_amendment

    def evicting_policy(self) -> str | None:
        """Name the setting under which the store may drop a view by itself, if it has one."""
        return self._backend.evicting_policy()

    def edition(self, view: str) -> str | None:
        """Give the view's edition, or None if it is not online."""
        (edition,) = self._backend.get(self._prefix + view, [_EDITION_KEY])
        return edition.decode() if edition else None

    def as_of(self, view: str) -> datetime | None:
        """Give the project's present when the view was last materialized, or None if it is not online."""
        edition = self.edition(view)
        return _time_of(edition) if edition else None

    def count(self, view: str) -> int:
        """Count the view's entities."""
        return max(0, self._backend.count(self._prefix + view) - 1)  # one key is the edition's

    def drop(self, view: str) -> None:
        self._backend.replace(self._prefix + view, [])

    def _packed(self, chunks: Iterable[Rows], edition: str) -> Iterator[Chunk]:
        for rows in chunks:
            chunk = self._pack(rows)
            if chunk:  # Redis refuses an empty write
                yield chunk
        yield {_EDITION_KEY: edition.encode()}

    def _pack(self, rows: Rows) -> Chunk:
        return {text: self._encode(row) for key, row in rows if (text := _key_text(key))}


def _not_online(view: str) -> StoreUnreachable:
    return StoreUnreachable(f'View "{view}" is not in the online store. Run `adloom materialize`.')


def _time_of(edition: str) -> datetime:
    return datetime.fromisoformat(edition.split()[0])


def _key_text(key: Key) -> str | None:
    """Write a key as one text: its only part, or a JSON list of its parts. Give None if a part is missing."""
    if len(key) == 1:
        return key[0]
    return None if None in key else msgspec.json.encode(key).decode()
