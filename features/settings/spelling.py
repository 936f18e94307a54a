"""How a source's files write their values."""

from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, field_validator

from ...infra.settings import Section
from .values import Names

NumberMarks = Literal["1234.5", "1,234.5", "1.234,5", "1 234,5", "1'234.5"]
BRACKETS = "brackets"  # lists as programs print them, such as ['a', 'b']
ListSpelling = Annotated[str, StringConstraints(pattern=rf"^(?s:.{{1,3}}|{BRACKETS})$")]
DEFAULT_NULL_VALUES = ("\\N",)  # what Hive, MySQL, Postgres and ClickHouse write


class Spelling(Section):
    """The keys of a source that say how to read one of its files."""

    format: Literal["parquet", "csv", "jsonl", "xc"] | None = None  # by default, from each file's name
    separator: str | None = Field(default=None, pattern=r"^[\x01\t -~]$")
    columns: Names | None = None  # the names, for files without a header
    skip_lines: int = Field(default=0, ge=0, le=1000)  # above the header
    numbers: dict[str, NumberMarks] = Field(default_factory=dict)  # how text files write these columns
    quote: Literal['"', "'", "none"] | None = None  # by default ", unless the file also reads without quoting
    escape: Literal["\\"] | None = None  # by default, a quote inside quotes is doubled
    null_values: Names | None = None  # text that means missing. By default, `DEFAULT_NULL_VALUES` in CSV and TSV
    lists: dict[str, ListSpelling] = Field(default_factory=dict)  # each column's separator, or `BRACKETS`

    @field_validator("null_values", mode="before")
    @classmethod
    def _are_text(cls, markers: Any) -> Any:
        if isinstance(markers, list) and None in markers:
            raise ValueError('YAML reads a bare NULL as no value. Put it in quotes, as in ["NULL"]')
        return markers
