"""Inputs and features, by kind."""

from collections import Counter
from typing import Self

from pydantic import model_validator

from ...infra.settings import Section
from .values import Names, is_usable


class Fields(Section):
    """A model's inputs, or a view's features, by kind."""

    numeric: Names = ()
    categorical: Names = ()
    lists: Names = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.numeric + self.categorical + self.lists

    @property
    def kinds(self) -> dict[str, str]:
        groups = {"numeric": self.numeric, "categorical": self.categorical, "list": self.lists}
        return {name: kind for kind, names in groups.items() for name in names}

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        for name, count in Counter(self.names).items():
            if count > 1:
                raise ValueError(f'"{name}" is listed twice among numeric, categorical and lists')
            if not is_usable(name):
                raise ValueError(f'"{name}" cannot be the name of an input. Rename the column')
        return self
