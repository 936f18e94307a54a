"""One spelling for each key or category: 7, "7" and 7.0 are the same, and "007" is another.

`key_column` serves files and `key_of` serves requests; a property test holds them together.
"""

import re
from typing import Any

import polars as pl

_WHOLE = r"^(-?(?:0|[1-9][0-9]*))\.0+$"
_WHOLE_PATTERN = re.compile(_WHOLE)
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
_BLANKS = " \t\r\n"
_INT64_LIMIT = 2.0**63


def key_column(column: pl.Series) -> pl.Series:
    """A column of any scalar type as text keys, null where missing."""
    if column.dtype.is_float():
        number = pl.first().fill_nan(None)
        whole = (number == number.floor()) & (number.abs() < _INT64_LIMIT)
        text = pl.when(whole).then(number.cast(pl.Int64, strict=False).cast(pl.String))
        return column.to_frame().select(text.otherwise(number.cast(pl.String))).to_series()
    if column.dtype.is_integer():
        return column.cast(pl.String)
    text = column.cast(pl.String)
    # Most columns need none of the rewrites, and a search of their bytes costs a tenth of any of them.
    content = bytes(flattened(text).buffers()[2] or b"")
    if any(blank in content for blank in _BLANKS.encode()):
        text = text.str.strip_chars(_BLANKS)
    if b"." in content:
        text = text.str.replace(_WHOLE, "${1}")
    if b"T" in content or b"F" in content or text.str.len_bytes().min() == 0:
        text = text.replace({**_BOOLEANS, "": None})
    return text


def flattened(text: pl.Series) -> Any:
    """As one Arrow array, whose buffers are the validity, 64-bit offsets, and the bytes of every value in a row."""
    return text.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())


def key_of(value: str | int | float | bool | None) -> str | None:
    """One value as a text key."""
    if isinstance(value, str):
        text = value.strip(_BLANKS)
        if ".0" in text and (whole := _WHOLE_PATTERN.match(text)):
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
