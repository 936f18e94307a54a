"""The types of value that several sections of the project file share."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

RESERVED_PREFIX = "_adloom_"  # of the columns that adloom adds to a user's rows


def is_usable(name: str) -> bool:
    """Say whether a column may have this name: Polars takes `*` and `^...$` for patterns, and some are adloom's."""
    return not re.fullmatch(rf"|\*|\^.*\$|{RESERVED_PREFIX}.*", name, re.DOTALL)


def is_number(value: Any) -> bool:
    """Say whether a value is a plain decimal number. The project file's scalars all arrive as text."""
    return re.fullmatch(r"-?\d*\.?\d+", str(value)) is not None


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _in_utc(time: datetime) -> datetime:
    return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)


Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]  # one name may be written without brackets
Instant = Annotated[datetime, AfterValidator(_in_utc)]  # a time without a zone is in UTC
Expectations = tuple[dict[str, dict[str, Any]], ...]  # each is {a name in Great Expectations: its arguments}
Fraction = Annotated[float, Field(gt=0, lt=0.5)]
