"""Finds the keys that a JSON Lines file shares with the other parts of its table.

Spark and BigQuery leave a key out of a row in which it is null, so a small part may not have it at all.
"""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ....infra.errors import DataRefused
from ...settings import Source
from . import json_lines
from .detection import READ_ERRORS
from .partitions import partitions_of

MAX_PARTS = 32  # whose first rows are looked at


def keys_left_out(file: Path, source: Source, present: list[str]) -> list[str]:
    """List the keys that other parts have and this one lacks. They are missing values in all of its rows."""
    pattern = _pattern_of_parts(file, source)
    if pattern is None:
        return []
    depth = len(partitions_of(file))
    table_folder = file.parents[depth]
    glob = "*=*/" * depth + pattern  # in every partition
    table_keys = _keys_of_parts(table_folder, glob, modified=table_folder.stat().st_mtime_ns)
    renamed = [new for old, new in source.rename.items() if old in present]  # an empty one would hide the old name
    return [key for key in table_keys if key not in (*present, *renamed)]


def _pattern_of_parts(file: Path, source: Source) -> str | None:
    """Give the pattern of the other parts' names. A file that is named by itself has none, unless Spark wrote it."""
    if file.name.startswith("part-"):
        return "part-*"
    source_name = Path(source.path).name
    if source_name == file.name:
        return None
    is_glob = source_name and file.match(source_name)
    return source_name if is_glob else f"*{file.suffix}"


@lru_cache(64)
def _keys_of_parts(folder: Path, pattern: str, modified: int) -> tuple[str, ...]:
    """Look at parts spread over the table. `modified` makes the cache forget a folder that has changed."""
    parts = sorted(part for part in folder.glob(pattern) if not part.name.startswith((".", "_")))
    keys: list[str] = []
    stride = 1 + len(parts) // MAX_PARTS
    for part in parts[::stride]:
        with suppress(DataRefused, *READ_ERRORS):  # a part is refused when it is read itself
            keys += json_lines.first_keys(part)
    return tuple(dict.fromkeys(keys))
