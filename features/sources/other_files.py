"""How to read a file that is not one of a source's own: one to score, or a named part of the split."""

from contextlib import suppress
from itertools import islice
from pathlib import Path

from ..settings import Source
from .formats import FORMATS, ending, format_of, open_text


def source_like(file: Path, source: Source) -> Source:
    """The file is read as the source is, unless its name or its header says that it is written another way."""
    changes: dict[str, object] = {"path": str(file)}
    named_format = FORMATS.get(ending(file))
    if named_format and ending(Path(source.path)) not in (ending(file), ""):
        changes |= {"separator": None, "skip_lines": 0}
    if named_format not in (None, source.format):
        changes |= {"format": None}
    if named_format not in (None, format_of(Path(source.path), source)):
        changes |= {"numbers": {}}
    elif "separator" not in changes and _has_commas_in_place_of_the_separator(file, source):
        changes |= {"separator": None, "numbers": {}}
    return source.model_copy(update=changes)


def _has_commas_in_place_of_the_separator(file: Path, source: Source) -> bool:
    if source.separator and not source.columns and ending(file) == ".csv":
        with suppress(OSError), open_text(file) as text:  # the reader says what is wrong with such a file
            header = next(islice(text, source.skip_lines, None), "")
            return "," in header and source.separator not in header
    return False
