"""Online rows, each packed into one value. Serving and Feast's plug-ins both go through here."""

import secrets
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain
from typing import Any

import msgspec

from ...infra.errors import StoreUnreachable
from ...infra.workspace import Workspace
from ..settings import View
from .tables import Chunk, open_tables

Key = Sequence[str | None]  # a value per entity column
CACHED_ROWS = 100_000  # per view
_EDITION = ""  # no entity has this key. Its value changes with every write, and is missing if the table is.


class OnlineRow(msgspec.Struct, array_like=True, gc=False):
    stamped: int  # microseconds since 1970
    expires: int | None  # the last microsecond of its TTL, by the clock
    values: tuple[Any, ...]  # in the order of the view's `names`


Rows = Iterable[tuple[Key, OnlineRow]]


def online_address(workspace: Workspace) -> str:
    return workspace.redis_url or str(workspace.folder("feast") / "online.db")


def view_id(name: str, view: View) -> str:
    """Each definition is a Feast view of its own, so an edit never changes what a serving version receives."""
    return f"{'_'.join(name.replace('-', ' ').replace('_', ' ').split())}_{view.digest()[:8]}"


def new_edition(as_of: datetime) -> str:
    return f"{as_of.isoformat()} {secrets.token_hex(4)}"


class OnlineRows:
    def __init__(
        self, address: str, project: str, cached_rows: int = CACHED_ROWS, deadline_s: float | None = None
    ) -> None:
        self._tables, self._prefix, self._cached_rows = open_tables(address, deadline_s), f"{project}:", cached_rows
        self._decode, self._encode = msgspec.msgpack.Decoder(OnlineRow).decode, msgspec.msgpack.Encoder().encode
        self._caches: dict[str, tuple[bytes, dict[str | None, OnlineRow | None]]] = {}

    def read(self, view: str, keys: Sequence[Key], expired: bool = False) -> list[OnlineRow | None]:
        """None for an unknown entity and, unless `expired`, for one whose row is past its TTL.

        One round trip fetches the rows that are not cached, and the edition that says if the cache still holds.
        """
        texts = [key[0] for key in keys] if keys and len(keys[0]) == 1 else list(map(_text, keys))
        cached_edition, cache = self._caches.get(view, (b"", {}))
        wanted = [text for text in set(texts).difference(cache) if text]
        edition, *packed = self._tables.get(self._prefix + view, [_EDITION, *wanted])
        if edition is None:
            raise _absent(view)
        if cache and edition != cached_edition:
            self._caches.pop(view, None)
            return self.read(view, keys, expired)
        cache.update(zip(wanted, [row and self._decode(row) for row in packed], strict=True))  # pyright: ignore
        self._caches[view] = edition, cache if len(cache) <= self._cached_rows else {}
        now = -1 << 63 if expired else time.time_ns() // 1000
        return [row if row and (row.expires is None or now <= row.expires) else None for row in map(cache.get, texts)]

    def replace(self, view: str, chunks: Iterable[Rows], edition: str) -> None:
        self._tables.replace(self._prefix + view, self._packed(chunks, edition))

    def amend(self, view: str, chunks: Iterable[Rows], removed: Iterable[Key], *, old: str, new: str) -> bool:
        """Turn the `old` edition into a `new` one, all at once. False, with nothing written, if `old` is gone."""
        texts = [text for key in removed if (text := _text(key))]
        return self._tables.amend(self._prefix + view, self._packed(chunks, new), texts, (_EDITION, old.encode()))

    def merge(self, view: str, rows: Rows) -> None:
        """Write rows into a view that is online, but never an older one over a newer one."""
        rows = sorted(rows, key=lambda item: item[1].stamped)
        while edition := self.edition(view):  # again whenever another writer has come in between
            stored = self.read(view, [key for key, _ in rows], expired=True)
            pairs = zip(rows, stored, strict=True)
            kept = [(key, new) for (key, new), old in pairs if not old or new.stamped >= old.stamped]
            if self.amend(view, [kept], [], old=edition, new=new_edition(_time_of(edition))):
                return
        raise _absent(view)  # these rows alone would pass for the whole view

    @property
    def largest_amendment(self) -> float:
        """The most rows that `amend` should be given."""
        return self._tables.largest_amendment

    def evicting_policy(self) -> str | None:
        return self._tables.evicting_policy()

    def edition(self, view: str) -> str | None:
        (edition,) = self._tables.get(self._prefix + view, [_EDITION])
        return edition.decode() if edition else None

    def as_of(self, view: str) -> datetime | None:
        """The project's present when the view was last materialized, if it ever was."""
        return _time_of(edition) if (edition := self.edition(view)) else None

    def count(self, view: str) -> int:
        return max(0, self._tables.count(self._prefix + view) - 1)

    def drop(self, view: str) -> None:
        self._tables.replace(self._prefix + view, [])

    def _packed(self, chunks: Iterable[Rows], edition: str) -> Iterable[Chunk]:
        return chain(filter(None, map(self._pack, chunks)), [{_EDITION: edition.encode()}])

    def _pack(self, rows: Rows) -> Chunk:
        return {text: self._encode(row) for key, row in rows if (text := _text(key))}


def _absent(view: str) -> StoreUnreachable:
    return StoreUnreachable(f'View "{view}" is not in the online store. Run `adloom materialize`.')


def _time_of(edition: str) -> datetime:
    return datetime.fromisoformat(edition.split()[0])


def _text(key: Key) -> str | None:
    if len(key) == 1:
        return key[0]
    return None if None in key else msgspec.json.encode(key).decode()
