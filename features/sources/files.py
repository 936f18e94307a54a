"""Gives any source's rows as local files, and tells those files apart."""

import hashlib
import time
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from ...infra.errors import DataRefused
from ...infra.workspace import state_folder
from ..settings import Source
from .places.lake import LakeTable, open_table, unload_table
from .places.local import find_local
from .places.query import query_columns, unload_query
from .places.reads import Listing, Reads, reads_for
from .places.s3 import Objects, find_objects, mirror
from .places.table_formats import TableFolder
from .places.window import Window


def list_files(source: Source, root: Path) -> list[Path]:
    """Give all of a source's files, in name order. A table or a query becomes one Parquet file."""
    return list_source(source, root).files


def list_source(source: Source, root: Path, window: Window | None = None) -> Listing:
    """Give files that hold at least the rows in the `window`."""
    place = (root, source.path, source.sql, source.connection)
    reads = reads_for(place)
    key = (place, window and (window.source.digest(), window.timestamp, window.length))
    if (known := reads.listings.get(key)) and known.covers(window and window.start):
        return known
    state = state_folder(root)
    now = time.time()
    if source.sql:
        listing = unload_query(source, root, state, window, reads)
    else:
        found = reads.opened.get(place) or _open(source, root)
        if isinstance(found, list):
            return Listing(found)
        reads.opened[place] = found
        listing = _copy(found, state, window, reads)
    reads.listings[key] = replace(listing, read_at=reads.times.setdefault(place, now))
    return reads.listings[key]


def probe_source(source: Source, root: Path) -> int | str:
    """Try a source without fetching any row. Give the number of its files, or else describe it."""
    if source.sql:
        return f"{source.name} has {len(query_columns(source, root))} column(s)"
    found = _open(source, root)
    if isinstance(found, list):
        return len(found)
    if isinstance(found, Objects):
        return len(found.tags)
    return f"{source.name} is at {found.snapshot}"


def _open(source: Source, root: Path) -> list[Path] | Objects | LakeTable:
    scheme, is_address, _ = source.path.partition("://")
    if is_address and scheme != "s3":  # the rest may hold a password
        raise DataRefused(
            f"{scheme}://...: a source's path is a file, a folder, a glob or an s3:// address. "
            "For a database, write `source: {sql: QUERY, connection: NAME_OF_A_VARIABLE}`."
        )
    found = find_objects(source.path) if is_address else find_local(source.path, root)
    return open_table(found) if isinstance(found, TableFolder) else found


def _copy(found: Objects | LakeTable, state: Path, window: Window | None, reads: Reads) -> Listing:
    if isinstance(found, Objects):
        return mirror(found, state / "s3", window)
    return unload_table(found, state, window, reads)


def partitions_of(file: Path) -> dict[str, str | None]:
    """The Hive partitions among the folders just above a file, as in `day=2026-01-02/part-0.parquet`."""
    folders = [part.partition("=") for part in takewhile(lambda part: "=" in part[1:], reversed(file.parent.parts))]
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, _, value in folders}


def fingerprint(files: Iterable[Path], text: bytes = b"") -> str:
    """Of the bytes themselves: a file may be rewritten with the same size and time."""
    total = hashlib.sha256(text)
    for file in files:
        with file.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()
