"""`numeric` inputs: one number in each row."""

from typing import Any

from ..values.numbers import numbers
from .reader import InputReader


def as_number(value: Any) -> float:
    """Read a request's number. A boolean is 1 or 0, and null is NaN."""
    if type(value) is float:
        return value
    if value is None:
        return float("nan")
    if isinstance(value, int) and abs(value) < 1 << 1000:  # JSON's integers have no bound, and floats do
        return float(value)
    raise TypeError("a number or null")


READER = InputReader(
    read_column=numbers,
    read_value=as_number,
    json_schema={"type": ["number", "boolean", "null"]},
    expected="a number",
    advice="Fix the value, or list the column under categorical.",
)
