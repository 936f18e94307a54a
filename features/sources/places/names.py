"""Which names under a folder or a glob are data. Local files and S3 objects follow the same rules."""

from fnmatch import fnmatchcase
from pathlib import PurePosixPath

# EMR's stand-in for a folder, and a file that Hadoop is still copying.
_MARKER_ENDINGS = ("_$folder$", "._COPYING_")


def is_data(name: str, pattern: str = "") -> bool:
    """Say whether a path is data, and not a writer's marker or unfinished work.

    A hidden name counts only if the glob `pattern` spells out its first character.

    >>> is_data("log/_temporary/0/part-0.parquet", "log/**/*.parquet")
    False
    >>> is_data("_raw/part-0.parquet", "_raw/*.parquet")
    True
    """
    asked_for = [segment for segment in PurePosixPath(pattern).parts if segment.startswith((".", "_"))]
    for part in filter(_is_hidden, PurePosixPath(name).parts):
        if not any(fnmatchcase(part, segment) for segment in asked_for):
            return False
    return not name.endswith(_MARKER_ENDINGS)


def is_data_name(name: str) -> bool:
    """Say whether one file or folder inside a source's folder is data."""
    return not _is_hidden(name) and not name.endswith(_MARKER_ENDINGS)


def matches_glob(name: str, pattern: str) -> bool:
    """Match a file's path as `glob.glob` would, where `**` stands for any number of folders."""
    return not pattern.endswith("/") and PurePosixPath(name).full_match(pattern)


def _is_hidden(part: str) -> bool:
    """Say whether a name starts with a dot or an underscore. As in Spark, `_day=2026-01-02` is a partition."""
    return part.startswith(".") or (part.startswith("_") and "=" not in part)
