"""Gives any source's rows as local files, and tells those files apart."""

import hashlib
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ....infra.errors import DataRefused
from ....infra.workspace import state_folder
from ...settings import Source
from .lake import LakeTable, open_table, unload_table
from .local import find_local
from .query import query_columns, unload_query
from .reads import Listing, reads_for
from .s3 import Objects, find_objects, mirror
from .table_formats import TableFolder
from .window import Window


def list_files(source: Source, root: Path) -> list[Path]:
    """Give all of a source's files, in name order. A table or a query becomes one Parquet file."""
    return list_source(source, root).files


def list_source(source: Source, root: Path, window: Window | None = None) -> Listing:
    """Give local files that hold at least the rows in the `window`.

    Inside `read_once`, a remote source is read once, and again only if a window turns out to start earlier.
    """
    place = (root, source.path, source.sql, source.connection)
    reads = reads_for(place)
    window_key = (window.source.digest(), window.timestamp, window.length) if window else None
    earlier = reads.listings.get((place, window_key))
    if earlier and earlier.covers(window.start if window else None):
        return earlier

    state = state_folder(root)
    started_at = time.time()
    if source.sql:
        listing = unload_query(source, root=root, state=state, window=window, reads=reads)
    else:
        opened = reads.opened.get(place) or _open(source, root)
        if isinstance(opened, list):  # local files, which are listed afresh each time
            return Listing(opened)
        reads.opened[place] = opened
        if isinstance(opened, Objects):
            listing = mirror(opened, cache=state / "s3", window=window)
        else:
            listing = unload_table(opened, state=state, window=window, reads=reads)

    listing = replace(listing, read_at=reads.times.setdefault(place, started_at))
    reads.listings[place, window_key] = listing
    return listing


def probe_source(source: Source, root: Path) -> int | str:
    """Try a source without fetching any row. Give the number of its files, or else describe it."""
    if source.sql:
        return f"{source.name} has {len(query_columns(source, root))} column(s)"
    opened = _open(source, root)
    if isinstance(opened, list):
        return len(opened)
    if isinstance(opened, Objects):
        return len(opened.etags)
    return f"{source.name} is at {opened.snapshot}"


def fingerprint(files: Iterable[Path], text: bytes = b"") -> str:
    """Hash some text and the bytes of some files. Size and time would not do, since a rewrite may keep both."""
    total = hashlib.sha256(text)
    for file in files:
        with file.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()


def _open(source: Source, root: Path) -> list[Path] | Objects | LakeTable:
    """Find what a source's path names: local files, objects in S3, or a table. No row is fetched."""
    scheme, is_address, _ = source.path.partition("://")
    if is_address and scheme != "s3":  # the rest may hold a password
        raise DataRefused(
            f"{scheme}://...: a source's path is a file, a folder, a glob or an s3:// address. "
            "For a database, write `source: {sql: QUERY, connection: NAME_OF_A_VARIABLE}`."
        )
    contents = find_objects(source.path) if is_address else find_local(source.path, root)
    return open_table(contents) if isinstance(contents, TableFolder) else contents
