"""Decides how to read a file that is not one of a source's own: one to score, or a named part of the split."""

from contextlib import suppress
from itertools import islice
from pathlib import Path

from ...settings import Source
from .detection import FORMATS, READ_ERRORS, ending, named_format, open_text

_STANDARD_DIALECT = {"separator": None, "quote": None, "escape": None}


def source_like(file: Path, source: Source) -> Source:
    """Give the settings for one file: the source's, unless the file's name or header says that it differs."""
    changes: dict[str, object] = {"path": str(file)}
    file_format = FORMATS.get(ending(file))  # None if the name does not tell
    source_ending = ending(Path(source.path))  # empty for a folder
    source_format = named_format(Path(source.path), source) or "csv"

    has_another_ending = file_format is not None and source_ending not in (ending(file), "")
    if has_another_ending:
        changes |= _STANDARD_DIALECT | {"skip_lines": 0}
    if file_format not in (None, source.format):
        changes["format"] = None
    if file_format not in (None, source_format):
        changes["numbers"] = {}
    elif not has_another_ending and _has_commas_in_place_of_the_separator(file, source):
        changes |= _STANDARD_DIALECT | {"numbers": {}}
    return source.model_copy(update=changes)


def _has_commas_in_place_of_the_separator(file: Path, source: Source) -> bool:
    if source.separator and not source.columns and ending(file) == ".csv":
        with suppress(*READ_ERRORS), open_text(file) as text:  # the reader says what is wrong with such a file
            header = next(islice(text, source.skip_lines, None), "")
            return "," in header and source.separator not in header
    return False
