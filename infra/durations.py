"""A span of time as the project file spells it, such as `15m` or `30d`."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _parse_duration(written: Any) -> Any:
    if match := re.fullmatch(r"(\d{1,6})([smhdw])", str(written)):
        count, unit = match.groups()
        return timedelta(**{_UNITS[unit]: int(count)})
    if isinstance(written, timedelta) or str(written).startswith("P"):  # a bundle stores it in ISO 8601
        return written
    raise ValueError(f'"{written}" is not a duration. Write a number and a unit, such as 90s, 15m, 6h, 30d or 2w')


Duration = Annotated[timedelta, BeforeValidator(_parse_duration), Field(gt=timedelta(0))]
