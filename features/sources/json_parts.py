"""The keys that a JSON Lines file shares with the other parts of its table.

Spark and BigQuery leave a key out of a row in which it is null, so a small part may not have it at all.
"""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ...infra.errors import DataRefused
from ..settings import Source
from . import json_lines
from .files import partitions_of
from .formats import READ_ERRORS

MOST_PARTS = 32  # whose first rows are looked at


def keys_left_out(file: Path, source: Source, present: list[str]) -> list[str]:
    """List the keys that other parts have and this one lacks. They are missing values in all of its rows."""
    pattern = _pattern_of_parts(file, source)
    if pattern is None:
        return []
    depth = len(partitions_of(file))
    folder = file.parents[depth]
    shared = _keys_of_parts(folder, "*=*/" * depth + pattern, folder.stat().st_mtime_ns)
    renamed = [new for old, new in source.rename.items() if old in present]  # an empty one would hide the old name
    return [key for key in shared if key not in (*present, *renamed)]


def _pattern_of_parts(file: Path, source: Source) -> str | None:
    """Give the pattern of the other parts' names. A file that is named by itself has none, unless Spark wrote it."""
    name = Path(source.path).name
    if file.name.startswith("part-"):
        return "part-*"
    if name == file.name:
        return None
    return name if name and file.match(name) else f"*{file.suffix}"


@lru_cache(64)
def _keys_of_parts(folder: Path, pattern: str, modified: int) -> tuple[str, ...]:
    """Look at parts spread over the table. `modified` makes the cache forget a folder that has changed."""
    parts = sorted(part for part in folder.glob(pattern) if not part.name.startswith((".", "_")))
    keys: list[str] = []
    for part in parts[:: 1 + len(parts) // MOST_PARTS]:
        with suppress(DataRefused, *READ_ERRORS):  # a part is refused when it is read itself
            keys += json_lines.first_keys(part)
    return tuple(dict.fromkeys(keys))
