"""A delimited file's separator, quote and escape, and the check that its rows are well formed.

Arrow's CSV parser has no strict mode: it reads `"red" shoes` as `red shoes`, and an open quote to the end of the file.
Python's has one, but makes an object of every field. So each block of text is checked here, and then parsed by Arrow.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...settings.spelling import Spelling
from .detection import ending

_TAIL_BYTES = 1 << 16


@dataclass(frozen=True)
class Dialect:
    """The characters that divide a file into fields. None means that the file has no such character."""

    separator: str
    quote: str | None
    escape: str | None

    @classmethod
    def of(cls, file: Path, spelling: Spelling) -> Dialect:
        """Take the characters from the source's settings, with the defaults for a file of this name."""
        default_separator = "\t" if ending(file) == ".tsv" else ","
        return cls(
            separator=spelling.separator or default_separator,
            quote=None if spelling.quote == "none" else spelling.quote or '"',
            escape=spelling.escape,
        )

    def end_of_rows(self, text: pa.Buffer) -> int:
        """Give the length of the whole, well-formed rows with which the text starts."""
        tail = text[-_TAIL_BYTES:].to_pybytes()
        if b"\n" in tail and not count_of(self.escape, text):
            end_of_last_line = len(text) - len(tail) + tail.rfind(b"\n") + 1
            if self._quotes_enclose_values(text[:end_of_last_line]):
                return end_of_last_line
        after_rows = _replace(text, rf"(?s)^(?:{self._row_pattern()}[\r\n])*", "")
        return len(text) - len(after_rows)

    def with_literal_backslashes(self, text: pa.Buffer) -> pa.Buffer:
        """Double each backslash that escapes nothing, as in `\\N` or `C:\\ads`, because Arrow would drop it."""
        if not count_of(self.escape, text):
            return text
        escapable = self.quote or (_literal(self.separator) + r'"\r\n')
        # The first group is a real escape, which stays. The second is a lone backslash.
        return _replace(text, rf"(\\[\\{escapable}])|(\\)", r"\1\2\2")

    def _quotes_enclose_values(self, lines: pa.Buffer) -> bool:
        """Say whether each pair of quotes starts and ends at a field's edge. This is quicker than the full pattern."""
        if not self.quote:
            return True
        codes = np.frombuffer(lines, np.uint8)
        quotes = np.flatnonzero(codes == ord(self.quote))
        if len(quotes) % 2:
            return False
        before_opening = codes[quotes[0::2] - 1]  # before the first byte comes the last, which is a line end
        after_closing = codes[quotes[1::2] + 1]
        edges = f"{self.separator}{self.quote}\r\n".encode()  # a quote beside another is a doubled one
        neighbours = before_opening.tobytes() + after_closing.tobytes()
        return not neighbours.translate(None, delete=edges)

    def _row_pattern(self) -> str:
        """Write the regular expression for one well-formed row, without its line end."""
        if not self.quote:
            return r"(?:[^\\\r\n]|\\.)*" if self.escape else r"[^\r\n]*"
        quote = self.quote
        separator = _literal(self.separator)
        character = rf"[^{quote}\\]|\\." if self.escape else f"[^{quote}]"
        quoted = f"{quote}(?:{character}|{quote}{quote})*{quote} *"
        plain = rf"[^{quote}{separator}\r\n][^{separator}\r\n]*"
        field = f"(?:{quoted}|{plain})?"
        return f"{field}(?:{separator}{field})*"


def count_of(character: str | None, text: pa.Buffer) -> int:
    """Count an ASCII character with NumPy, which is several times as fast as `bytes.count`."""
    if character is None:
        return 0
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(character)))


def _literal(character: str) -> str:
    """Escape a character for a regular expression. Hex digits also serve for a control character such as Hive's."""
    return rf"\x{ord(character):02x}"


def _replace(text: pa.Buffer, pattern: str, replacement: str) -> pa.Buffer:
    """Replace with Arrow's regular expressions, which are many times as fast as Python's."""
    offsets = pa.py_buffer(np.array([0, len(text)], np.int64))
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, text])
    options = pc.ReplaceSubstringOptions(pattern, replacement)
    return pc.call_function("replace_substring_regex", [whole], options)[0].as_buffer()
