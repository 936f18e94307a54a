"""The names of a model's inputs, or of a view's features, listed by kind."""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from pydantic import ConfigDict, model_validator

from ...infra.settings import Section, reject_unknown
from .kinds import INPUT_KINDS, Form
from .values import Names, is_usable


class Fields(Section):
    """Column names, under the key of their kind. Every key of `INPUT_KINDS` is allowed.

    The three keys below are also the plainest kind of each form that the network takes. See `by_form`.
    """

    model_config = ConfigDict(extra="allow")
    if not TYPE_CHECKING:  # a type checker would take this for an argument of the constructor
        __pydantic_extra__: dict[str, Names]  # the keys of the other kinds

    numeric: Names = ()
    categorical: Names = ()
    lists: Names = ()

    @staticmethod
    def of_kinds(kinds: Mapping[str, str]) -> Fields:
        """List names under their kinds, which is the reverse of `kinds`."""
        names_by_key: dict[str, list[str]] = {}
        for name, kind in kinds.items():
            names_by_key.setdefault(INPUT_KINDS[kind].key, []).append(name)
        return Fields.model_validate(names_by_key)

    @property
    def names(self) -> tuple[str, ...]:
        """Every name, kind by kind."""
        if self.model_extra:
            return tuple(self.kinds)
        return self.numeric + self.categorical + self.lists

    @property
    def kinds(self) -> dict[str, str]:
        """The kind of each name, as a key of `INPUT_KINDS`."""
        return dict(self._names_with_kinds())

    @property
    def by_form(self) -> Fields:
        """The same names as the network takes them: numbers under `numeric`, keys under `categorical`, and `lists`."""
        if not self.model_extra:
            return self
        return Fields(
            numeric=self._names_of_form("number"),
            categorical=self._names_of_form("key"),
            lists=self._names_of_form("list"),
        )

    def _names_of_form(self, form: Form) -> tuple[str, ...]:
        return tuple(name for name, kind in self._names_with_kinds() if INPUT_KINDS[kind].form == form)

    def _names_with_kinds(self) -> list[tuple[str, str]]:
        return [(name, kind) for kind, about in INPUT_KINDS.items() for name in getattr(self, about.key, ())]

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, written: Any) -> Any:
        """Replace the check of `Section`, which knows only the keys that a class declares."""
        if written is None:
            return {}
        keys = dict.fromkeys([*cls.model_fields, *(kind.key for kind in INPUT_KINDS.values())])
        return reject_unknown(cls._expand(written), keys)

    @model_validator(mode="after")
    def _names_are_distinct_and_usable(self) -> Self:
        counts = Counter(name for name, _ in self._names_with_kinds())
        for name, count in counts.items():
            if count > 1:
                *keys, last_key = (kind.key for kind in INPUT_KINDS.values())
                raise ValueError(f'"{name}" is listed twice among {", ".join(keys)} and {last_key}')
            if not is_usable(name):
                raise ValueError(f'"{name}" cannot be the name of an input. Rename the column')
        return self
