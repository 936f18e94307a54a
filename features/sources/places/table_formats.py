"""Recognises the folders of table formats, whose files are not the table's rows without its log."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ....infra.errors import DataRefused

DELTA = "Delta"
ICEBERG = "Iceberg"
ICEBERG_METADATA = r"(?:v(\d+)|(\d+)-[^/]+?)(?:\.gz)?\.metadata\.json(?:\.gz)?"

# The paths, from a table's folder, that give its format away. If a folder has several, the first is its format.
_SIGNS = {
    "Hudi": r"\.hoodie/.*",
    "Paimon": r"snapshot/(?:snapshot-\d+|LATEST|EARLIEST)|schema/schema-\d+",
    "Lance": r"_versions/\d+\.manifest|data/[^/]+\.lance",
    "Hive ACID": r"(?:(?:delete_)?delta_\d{7,}_\d{7,}[^/]*|base_\d{7}(?:_v\d+)?)/(?:bucket_\d+|\d{6}_\d+)[^/]*",
    "DuckLake": r"ducklake-[0-9a-f-]{36}(?:-delete)?\.parquet",
    DELTA: r"_delta_log/.*",
    ICEBERG: rf"metadata/(?:{ICEBERG_METADATA}|snap-\d+-[^/]+\.avro|[0-9a-f-]{{36}}-m\d+\.avro)",
}
_PATTERNS = {name: re.compile(rf"/(?:{sign})$") for name, sign in _SIGNS.items()}
LOG_FOLDERS = (".hoodie", "snapshot", "schema", "_versions", "_delta_log", "metadata")


@dataclass(frozen=True)
class TableFolder:
    format: str
    location: str  # an absolute path or an s3:// address, without a final slash
    metadata_files: tuple[str, ...] = ()  # of an Iceberg table: the current one is among them


def table_at(name: str, location: str, files: Iterable[str], signs: Iterable[str]) -> TableFolder | None:
    """Give the table that a source's `location` names, or None if its `files` are plain ones.

    `signs` are the paths of other files around them, which must include those in `LOG_FOLDERS`.
    Files of a table are refused if that table cannot be read, or is not what the source names.
    """
    files = list(files)
    tables = _tables_among([*files, *signs])
    if (table := tables.get(location)) and table.format in (DELTA, ICEBERG):
        return table
    if re.search(rf"/metadata/{ICEBERG_METADATA}$", location) and files == [location]:
        return TableFolder(ICEBERG, location.rsplit("/", 2)[0], (location,))
    for folder in [location, *sorted(folders_above(files))]:
        if table := tables.get(folder):
            raise DataRefused(_explain(name, table))
    return None


def folders_above(paths: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) not in folders and path not in ("", "s3:/"):
            folders.add(path)
    return folders


def _tables_among(paths: list[str]) -> dict[str, TableFolder]:
    tables: dict[str, TableFolder] = {}
    for name, pattern in _PATTERNS.items():
        signs: dict[str, set[str]] = {}
        for match in filter(None, map(pattern.search, paths)):
            signs.setdefault(match.string[: match.start()], set()).add(match.string)
        for folder, found in signs.items():
            tables.setdefault(folder, TableFolder(name, folder, tuple(sorted(found)) if name == ICEBERG else ()))
    return tables


def _explain(name: str, table: TableFolder) -> str:
    fault = (
        f"{name}: {table.location} holds a table in the {table.format} format, "
        "whose files may have rows that were deleted or replaced."
    )
    if table.format in (DELTA, ICEBERG):
        return f"{fault} Name that folder itself as the source, and choose rows with `where` or `window`."
    return f"{fault} Only Delta and Iceberg tables are read. Export it to Parquet, or query it with the source's `sql`."
