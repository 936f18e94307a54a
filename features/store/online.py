"""Online rows, each packed into one value. Serving and Feast's plug-ins both go through here."""

import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from ...infra.errors import StoreUnreachable
from ...infra.workspace import Workspace
from ..settings import View
from .tables import Chunk, open_tables

Key = Sequence[str | None]  # a value per entity column
_PRESENT = ""  # no entity has this key. Its row holds the table's instant, and is missing if the table is.


class OnlineRow(NamedTuple):
    stamped: int  # microseconds since 1970
    expires: int | None  # the last microsecond of its TTL, by the clock
    values: Sequence[Any]  # in the order of the view's `names`


def online_address(workspace: Workspace) -> str:
    return workspace.redis_url or str(workspace.folder("feast") / "online.db")


def view_id(name: str, view: View) -> str:
    """Each definition is a Feast view of its own, so an edit never changes what a serving version receives."""
    return f"{name.replace('-', '_').replace('__', '_')}_{view.digest()[:8]}"


class OnlineRows:
    def __init__(self, address: str, project: str) -> None:
        self._tables = open_tables(address)
        self._prefix = f"{project}:"
        self._decode = msgspec.msgpack.Decoder(OnlineRow).decode
        self._encode = msgspec.msgpack.Encoder().encode

    def read(self, view: str, keys: Sequence[Key], expired: bool = False) -> list[OnlineRow | None]:
        """None for an unknown entity and, unless `expired`, for one whose row is past its TTL."""
        texts = [_text(key) for key in keys]
        wanted = list(set(texts) - {None})
        present, *packed = self._tables.get(self._prefix + view, [_PRESENT, *wanted])  # pyright: ignore[reportArgumentType]
        if present is None:
            raise StoreUnreachable(f'View "{view}" is not in the online store. Run `adloom materialize`.')
        now = time.time_ns() // 1000
        rows = ((text, self._decode(row)) for text, row in zip(wanted, packed, strict=True) if row)
        live = {text: row for text, row in rows if expired or row.expires is None or now <= row.expires}
        return [live.get(text) for text in texts]

    def replace(self, view: str, chunks: Iterable[Iterable[tuple[Key, OnlineRow]]], as_of: datetime) -> None:
        packed = filter(None, map(self._pack, chunks))
        self._tables.replace(self._prefix + view, chain(packed, [{_PRESENT: as_of.isoformat().encode()}]))

    def merge(self, view: str, rows: Iterable[tuple[Key, OnlineRow]]) -> None:
        """Write rows, but never an older one over a newer one."""
        fresh = self._pack(sorted(rows, key=lambda item: item[1].stamped))
        present, *stored = self._tables.get(self._prefix + view, [_PRESENT, *fresh])
        kept = {
            text: new
            for (text, new), old in zip(fresh.items(), stored, strict=True)
            if old is None or self._decode(new).stamped >= self._decode(old).stamped
        }
        self._tables.put(self._prefix + view, kept | {_PRESENT: present or datetime.now(UTC).isoformat().encode()})

    def as_of(self, view: str) -> datetime | None:
        """The project's present when the view was last materialized, if it ever was."""
        (instant,) = self._tables.get(self._prefix + view, [_PRESENT])
        return datetime.fromisoformat(instant.decode()) if instant else None

    def count(self, view: str) -> int:
        return max(0, self._tables.count(self._prefix + view) - 1)

    def drop(self, view: str) -> None:
        self._tables.replace(self._prefix + view, [])

    def _pack(self, rows: Iterable[tuple[Key, OnlineRow]]) -> Chunk:
        return {text: self._encode(row) for key, row in rows if (text := _text(key))}


def _text(key: Key) -> str | None:
    if len(key) == 1:
        return key[0]
    return None if None in key else msgspec.json.encode(key).decode()
