"""The kinds of value that sections share."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

RESERVED_PREFIX = "_adloom_"


def is_usable(name: str) -> bool:
    """Polars would take the others for patterns, or they would collide with adloom's own columns."""
    return not re.fullmatch(rf"|\*|\^.*\$|{RESERVED_PREFIX}.*", name, re.DOTALL)


def is_number(given: Any) -> bool:
    return re.fullmatch(r"-?\d*\.?\d+", str(given)) is not None


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Instant = Annotated[datetime, AfterValidator(lambda given: given.replace(tzinfo=given.tzinfo or UTC).astimezone(UTC))]
Expectations = tuple[dict[str, dict[str, Any]], ...]  # each is {a name in Great Expectations: its arguments}
Fraction = Annotated[float, Field(gt=0, lt=0.5)]
