"""Tells a file's format, and opens it whatever its compression."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from ....infra.errors import DataRefused
from ...settings.spelling import Spelling

FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".csv": "csv",
    ".tsv": "csv",
    ".xc": "xc",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
}
BYTE_ORDER_MARK = b"\xef\xbb\xbf"
NOT_UTF8 = "the text is not UTF-8. Save the file as UTF-8."
READ_ERRORS = (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_ZIP_IS_ENCRYPTED = 1  # a bit among a member's flags
_COMPRESSED_ENDINGS = (".gz", ".gzip", ".bz2", ".zst", ".zstd", ".lz4", ".xz", ".zip")

# A format's magic bytes are those with which each of its files starts.
_PARQUET_MAGIC = b"PAR1"
_ZIP_MAGIC = b"PK\x03\x04"
_XZ_MAGIC = b"\xfd7zXZ"
_ARROW_CODECS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}
_UNSUPPORTED_MAGIC = {
    (b"ORC\n", b"ORC\x00", b"ORC\x11"): "an ORC file",
    (b"Obj\x01",): "an Avro file",
    (b"ARROW1",): "an Arrow (Feather) file",
    (b"SEQ\x06",): "a Hadoop sequence file",
    (b"SQLite f",): "a SQLite database",
    (b"\xd0\xcf\x11\xe0",): "an Excel workbook",
}
_UNSUPPORTED_ENDINGS = {
    ".orc": "an ORC file",
    ".xlsx": "an Excel workbook",
    ".ods": "an OpenDocument workbook",
    ".snappy": "compressed with Hadoop's Snappy",
    ".deflate": "compressed with Hadoop's deflate",
    ".lzo": "compressed with LZO",
    ".tar": "a tar archive",
    ".tgz": "a tar archive",
}


def ending(file: Path) -> str:
    """Give the ending of a file's name, without that of its compression.

    >>> ending(Path("clicks.CSV.gz"))
    '.csv'
    """
    name = Path(file.name.lower())
    return Path(name.stem).suffix if name.suffix in _COMPRESSED_ENDINGS else name.suffix


def named_format(file: Path, spelling: Spelling) -> str | None:
    """Give the format that the source or the file's name states. The file is not opened."""
    return spelling.format or FORMATS.get(ending(file))


def format_of(file: Path, spelling: Spelling) -> str:
    """Give the stated format or else, for a name such as Hive's `000000_0`, the one that the first bytes show."""
    if named := named_format(file, spelling):
        return named
    with suppress(*READ_ERRORS):  # the reader reports a file that cannot be opened
        if _first_bytes(file).startswith(_PARQUET_MAGIC):
            return "parquet"
        with open_bytes(file) as stream:
            start = stream.read(64).removeprefix(BYTE_ORDER_MARK).lstrip()
        if start.startswith(b'{"') and not (spelling.separator or spelling.columns):
            return "jsonl"
    return "csv"


@contextmanager
def open_bytes(file: Path) -> Iterator[Any]:
    """Open a text file as a stream of its uncompressed bytes."""
    start = _first_bytes(file)
    _refuse_unsupported(file, start)
    if start.startswith(_ZIP_MAGIC):
        with zipfile.ZipFile(file) as archive, archive.open(_only_member(file, archive)) as stream:
            yield stream
    elif start.startswith(_XZ_MAGIC):
        with lzma.open(file) as stream:
            yield stream
    else:
        codec = next((codec for magic, codec in _ARROW_CODECS.items() if start.startswith(magic)), None)
        with pa.input_stream(file, compression=codec) as stream:
            yield stream


@contextmanager
def open_text(file: Path, errors: str = "replace") -> Iterator[io.TextIOWrapper]:
    """Open a file as UTF-8 text, with its line ends as they are."""
    with open_bytes(file) as stream:
        yield io.TextIOWrapper(stream, encoding="utf-8-sig", errors=errors, newline="")


def is_utf8(text: str) -> bool:
    """Say whether text that was read with `errors="surrogateescape"` came from valid UTF-8."""
    return text.isascii() or not re.search("[\ud800-\udfff]", text)


def _first_bytes(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(8)


def _refuse_unsupported(file: Path, first_bytes: bytes) -> None:
    """Name a format that is known and not read, which would otherwise be refused as garbled text."""
    by_magic = next((name for magic, name in _UNSUPPORTED_MAGIC.items() if first_bytes.startswith(magic)), None)
    description = by_magic or _UNSUPPORTED_ENDINGS.get(ending(file))
    if description:
        raise DataRefused(
            f"{file} is {description}, which adloom does not read. Save it as Parquet, CSV or JSON Lines."
        )


def _only_member(file: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """Find the archive's one file. What macOS adds beside it has a name that starts with a dot."""
    members = [member for member in archive.infolist() if not member.is_dir()]
    members = [member for member in members if not Path(member.filename).name.startswith(".")]
    if len(members) != 1:
        raise DataRefused(f"{file} holds {len(members)} files, not one. Unpack it, and name the folder as the source.")
    if members[0].flag_bits & _ZIP_IS_ENCRYPTED:
        raise DataRefused(f"{file} has a password. Unpack it, and name the file in it as the source.")
    return members[0]
