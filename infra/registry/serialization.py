"""Converts typed values to and from the JSON that the registry stores.

Reading ignores keys that a type does not know, and fills in its defaults. So a stored type may gain a field that has a
default without a migration.
"""

from functools import cache
from typing import Any

from pydantic import TypeAdapter


def from_json[T](value_type: type[T], content: Any) -> T:
    """Build a value from parsed JSON."""
    return _adapter(value_type).validate_python(content)


def to_json[T](value_type: type[T], value: T) -> Any:
    """Turn a value into the dicts, lists and scalars of its JSON."""
    return _adapter(value_type).dump_python(value, mode="json")


@cache
def _adapter(value_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(value_type)
