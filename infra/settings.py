"""The base of every section of the project file."""

import difflib
import hashlib
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, StringConstraints, model_validator

MOST_LISTED = 25  # known words, in a message about an unknown one
# Names of models and views go into URLs, file names and Feast's registry.
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,62}$")]


def suggest(word: str, known: Iterable[str]) -> str:
    """Write a sentence that offers the nearest known word, or else lists some."""
    known = list(known)
    if nearest := difflib.get_close_matches(word, known, n=1):
        return f'Did you mean "{nearest[0]}"?'
    if len(known) > MOST_LISTED:
        known = [*known[:MOST_LISTED], "..."]
    return f"Known: {', '.join(known) or 'none'}."


def reject_unknown(given: Any, known: Iterable[str]) -> Any:
    """Give a section back as it was written, unless it has a key that is not known."""
    if isinstance(given, dict):
        for key in given:
            if key not in known:
                raise ValueError(f'unknown key "{key}". {suggest(str(key), known)}')
    return given


class Section(BaseModel):
    """Frozen settings in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if given is None:  # a heading with nothing under it reads as null in YAML
            return {}
        return reject_unknown(cls._expand(given), cls.model_fields)

    @classmethod
    def _expand(cls, given: Any) -> Any:
        """Spell out a shorthand, in sections that have one."""
        return given

    def digest(self) -> str:
        """Hash these settings. Defaults are left out, so a key added by a release changes nothing."""
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()
