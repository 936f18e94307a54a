"""How a source's files write their values."""

from typing import Literal

from pydantic import Field

from ...infra.settings import Section
from .values import Names

NumberMarks = Literal["1,234.5", "1.234,5", "1 234,5"]


class Spelling(Section):
    """The keys of a source that say how to read one of its files."""

    format: Literal["parquet", "csv", "jsonl", "xc"] | None = None  # by default, from each file's name
    separator: str | None = Field(default=None, pattern=r"^[\t -~]$")
    columns: Names | None = None  # the names, for files without a header
    skip_lines: int = Field(default=0, ge=0, le=1000)  # above the header
    numbers: dict[str, NumberMarks] = Field(default_factory=dict)  # how text files write these columns
