"""The kinds of value that sections share."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

RESERVED_PREFIX = "_adloom_"
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _duration(given: Any) -> Any:
    if match := re.fullmatch(r"(\d{1,6})([smhdw])", str(given)):
        return timedelta(**{_UNITS[match[2]]: int(match[1])})
    if isinstance(given, timedelta) or str(given).startswith("P"):  # as stored in a bundle
        return given
    raise ValueError(f'"{given}" is not a duration. Write a number and a unit, such as 90s, 15m, 6h, 30d or 2w')


def is_usable(name: str) -> bool:
    """Polars would take the others for patterns, or they would collide with adloom's own columns."""
    return not re.fullmatch(rf"|\*|\^.*\$|{RESERVED_PREFIX}.*", name, re.DOTALL)


def is_number(given: Any) -> bool:
    return re.fullmatch(r"-?\d*\.?\d+", str(given)) is not None


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


Duration = Annotated[timedelta, BeforeValidator(_duration), Field(gt=timedelta(0))]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Instant = Annotated[datetime, AfterValidator(lambda given: given.replace(tzinfo=given.tzinfo or UTC).astimezone(UTC))]
Expectations = tuple[dict[str, dict[str, Any]], ...]  # each is {a name in Great Expectations: its arguments}
Fraction = Annotated[float, Field(gt=0, lt=0.5)]
