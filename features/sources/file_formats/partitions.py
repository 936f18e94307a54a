"""Reads the Hive partitions in a file's path, which count as columns of that file."""

from pathlib import Path
from urllib.parse import unquote

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def partitions_of(file: Path) -> dict[str, str | None]:
    """Give the partitions among the folders just above a file, the nearest first.

    >>> partitions_of(Path("log/day=2026-01-02/site=a%2Fb/part-0.parquet"))
    {'site': 'a/b', 'day': '2026-01-02'}
    """
    partitions: dict[str, str | None] = {}
    for folder in reversed(file.parent.parts):
        if "=" not in folder[1:]:
            break
        name, _, value = folder.partition("=")
        partitions[name] = None if value == _NULL_PARTITION else unquote(value)
    return partitions
