"""Lets callers that still treat a record as a dict work while they move to its attributes."""

from collections.abc import Iterable
from typing import Any


class Subscriptable:
    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self, name, default)

    def keys(self) -> Iterable[str]:
        return vars(self).keys()
