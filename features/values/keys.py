"""One spelling for each key or category: 7, "7" and 7.0 are the same, and "007" is another.

`key_column` serves files and `key_of` serves requests; a property test holds them together.
"""

import re
from typing import Any

import polars as pl
import pyarrow.compute as pc

_WHOLE_NUMBER = re.compile(r"^(-?(?:0|[1-9][0-9]*))\.0+$")  # such as 7.0, whose first group is 7
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
_BLANKS = " \t\r\n"
_INT64_LIMIT = 2.0**63
_UUID_BYTES = 16
# UTF-8 without control characters, byte by byte.
_PRINTABLE = (
    r"^(?:[\t\n\r -~]|[\xc2-\xdf][\x80-\xbf]|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf]"
    r"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf])[\x80-\xbf])*$"
)


def key_column(column: pl.Series) -> pl.Series:
    """Spell a column of any scalar type as text keys, which are null where a value is missing."""
    column = plain_scalars(column)
    if column.dtype.is_float():
        return _keys_of_floats(column)
    if column.dtype.is_integer():
        return column.cast(pl.String)
    return _keys_of_text(column.cast(pl.String))


def _keys_of_floats(column: pl.Series) -> pl.Series:
    number = pl.first().fill_nan(None)
    is_whole = (number == number.floor()) & (number.abs() < _INT64_LIMIT)
    as_integer = number.cast(pl.Int64, strict=False).cast(pl.String)
    key = pl.when(is_whole).then(as_integer).otherwise(number.cast(pl.String))
    return column.to_frame().select(key).to_series()


def _keys_of_text(text: pl.Series) -> pl.Series:
    # Most columns need none of the rewrites, and a search of their bytes costs a tenth of any of them.
    content = bytes(flattened(text).buffers()[2] or b"")
    if any(blank in content for blank in _BLANKS.encode()):
        text = text.str.strip_chars(_BLANKS)
    if b"." in content:
        text = text.str.replace(_WHOLE_NUMBER.pattern, "${1}")
    if b"T" in content or b"F" in content or text.str.len_bytes().min() == 0:
        text = text.replace({**_BOOLEANS, "": None})
    return text


def plain_scalars(column: pl.Series) -> pl.Series:
    """Give durations as seconds, and bytes as text. Bytes that are no text become hex digits, or a UUID if sixteen.

    >>> plain_scalars(pl.Series([b"top", b"\\xff\\x01", bytes(16)])).to_list()
    ['top', 'ff01', '00000000-0000-0000-0000-000000000000']
    """
    if column.dtype == pl.Float16:  # whose arithmetic Polars gets wrong
        return column.cast(pl.Float32)
    if column.dtype == pl.Duration:
        return column.dt.total_seconds(fractional=True)
    if column.dtype != pl.Binary:
        return column
    matches = pc.call_function("match_substring_regex", [flattened(column)], pc.MatchSubstringOptions(_PRINTABLE))
    is_text = pl.Series(matches)
    if is_text.all():
        return column.cast(pl.String)
    text = pl.when(is_text).then(column).cast(pl.String)
    uuid = pl.when(column.bin.size() == _UUID_BYTES).then(uuid_text(column))
    return pl.select(pl.coalesce(text, uuid, column.bin.encode("hex")).alias(column.name)).to_series()


def uuid_text(column: pl.Series) -> pl.Series:
    """Spell values of sixteen bytes in the usual five groups of hex digits."""
    digits = pl.first().bin.encode("hex").str
    groups = [digits.slice(start, length) for start, length in ((0, 8), (8, 4), (12, 4), (16, 4), (20, 12))]
    return column.to_frame().select(pl.concat_str(groups, separator="-")).to_series()


def flattened(text: pl.Series) -> Any:
    """Give text as one Arrow array, whose buffers are the validity, 64-bit offsets, and all the values' bytes."""
    return text.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())


def key_of(value: str | int | float | bool | None) -> str | None:
    """Spell one value as a text key, exactly as `key_column` would."""
    if isinstance(value, str):
        text = value.strip(_BLANKS)
        if ".0" in text and (whole := _WHOLE_NUMBER.match(text)):
            return whole[1]
        return _BOOLEANS.get(text, text) or None
    if value is None:
        return None
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int) or (value.is_integer() and abs(value) < _INT64_LIMIT):
        return str(int(value))
    # Python and Polars differ on when and how to write an exponent.
    return str(value) if 1e-4 <= abs(value) < 1e15 else key_column(pl.Series([value]))[0]
