"""Recognises the folders of table formats, whose files are not the table's rows without its log."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ....infra.errors import DataRefused

DELTA = "Delta"
ICEBERG = "Iceberg"
# v3.metadata.json or 00003-UUID.metadata.json. One of the two groups has the number.
ICEBERG_METADATA = r"(?:v(\d+)|(\d+)-[^/]+?)(?:\.gz)?\.metadata\.json(?:\.gz)?"

# The paths, from a table's folder, that give its format away. If a folder has several, the first is its format.
_TELLTALE_PATHS = {
    "Hudi": r"\.hoodie/.*",
    "Paimon": r"snapshot/(?:snapshot-\d+|LATEST|EARLIEST)|schema/schema-\d+",
    "Lance": r"_versions/\d+\.manifest|data/[^/]+\.lance",
    "Hive ACID": r"(?:(?:delete_)?delta_\d{7,}_\d{7,}[^/]*|base_\d{7}(?:_v\d+)?)/(?:bucket_\d+|\d{6}_\d+)[^/]*",
    "DuckLake": r"ducklake-[0-9a-f-]{36}(?:-delete)?\.parquet",
    DELTA: r"_delta_log/.*",
    ICEBERG: rf"metadata/(?:{ICEBERG_METADATA}|snap-\d+-[^/]+\.avro|[0-9a-f-]{{36}}-m\d+\.avro)",
}
_PATTERNS = {name: re.compile(rf"/(?:{paths})$") for name, paths in _TELLTALE_PATHS.items()}
LOG_FOLDERS = (".hoodie", "snapshot", "schema", "_versions", "_delta_log", "metadata")


@dataclass(frozen=True)
class TableFolder:
    """A folder that holds a table in one of the known formats."""

    format: str
    location: str  # an absolute path or an s3:// address, without a final slash
    metadata_files: tuple[str, ...] = ()  # of an Iceberg table: the current one is among them


def table_at(name: str, *, location: str, files: Sequence[str], nearby_paths: Iterable[str]) -> TableFolder | None:
    """Give the table that a source's `location` names, or None if its `files` are plain ones.

    `nearby_paths` are other files around them, and must include those in `LOG_FOLDERS`. Files of a table are refused
    if that table cannot be read, or is not what the source names. `name` is the source's path as the user wrote it.
    """
    tables = _tables_among([*files, *nearby_paths])
    named_table = tables.get(location)
    if named_table and named_table.format in (DELTA, ICEBERG):
        return named_table
    if re.search(rf"/metadata/{ICEBERG_METADATA}$", location) and list(files) == [location]:
        table_folder, _, _ = location.rsplit("/", 2)
        return TableFolder(ICEBERG, location=table_folder, metadata_files=(location,))
    for folder in [location, *sorted(folders_above(files))]:
        if folder in tables:
            raise DataRefused(_explain(name, tables[folder]))
    return None


def folders_above(paths: Iterable[str]) -> set[str]:
    """Give every folder above some absolute paths or s3:// addresses. `pathlib` would drop a slash from the latter."""
    folders: set[str] = set()
    for path in paths:
        folder = path.rpartition("/")[0]
        while folder not in folders and folder not in ("", "s3:/"):
            folders.add(folder)
            folder = folder.rpartition("/")[0]
    return folders


def _tables_among(paths: list[str]) -> dict[str, TableFolder]:
    """Find the tables that some of the paths give away, by their folders."""
    tables: dict[str, TableFolder] = {}
    for table_format, pattern in _PATTERNS.items():
        paths_by_folder: dict[str, set[str]] = {}
        for path in paths:
            if match := pattern.search(path):
                paths_by_folder.setdefault(path[: match.start()], set()).add(path)
        for folder, telltale_paths in paths_by_folder.items():
            metadata_files = tuple(sorted(telltale_paths)) if table_format == ICEBERG else ()
            tables.setdefault(folder, TableFolder(table_format, location=folder, metadata_files=metadata_files))
    return tables


def _explain(name: str, table: TableFolder) -> str:
    fault = (
        f"{name}: {table.location} holds a table in the {table.format} format, "
        "whose files may have rows that were deleted or replaced."
    )
    if table.format in (DELTA, ICEBERG):
        return f"{fault} Name that folder itself as the source, and choose rows with `where` or `window`."
    return f"{fault} Only Delta and Iceberg tables are read. Export it to Parquet, or query it with the source's `sql`."
