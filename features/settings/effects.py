"""Marks that say what a setting affects, and the digests that follow from them.

adloom keeps digests of settings to tell whether stored work is still valid. A setting without a mark counts in every
digest of `BY_DEFAULT`, so forgetting a mark costs repeated work, and never reuses a stale result.

>>> from typing import Annotated
>>> class Example(BaseModel):
...     size: int = 1
...     comment: Annotated[str, DoesNotAffect(Effect.VERSION)] = ""
>>> settings_affecting(Effect.VERSION, Example(size=2, comment="larger"))
'{"size":2}'
"""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo


class Effect(Flag):
    """Something that a change of settings can make out of date."""

    VERSION = auto()  # what a run trains, and so whether a scheduled run has anything to do
    WARM_START = auto()  # whether a run can continue from the champion's weights
    VIEW_ROWS = auto()  # what a view's stored features mean
    READING = auto()  # what a source's files are read as, and so the whole baseline of the drift checks
    PERIOD = auto()  # which times a source covers, and so the baseline's row counts
    LABEL = auto()  # what the label means, and so the baseline's label rate


# `PERIOD` and `LABEL` each outdate only a part of a baseline, so a setting has them only if it is marked.
BY_DEFAULT = Effect.VERSION | Effect.WARM_START | Effect.VIEW_ROWS | Effect.READING


@dataclass(frozen=True)
class Affects:
    """Marks a setting, in `Annotated`, as having effects beyond the default ones."""

    effects: Effect


@dataclass(frozen=True)
class DoesNotAffect:
    """Marks a setting, in `Annotated`, as lacking some of the default effects."""

    effects: Effect


AFFECTS_NOTHING_STORED = DoesNotAffect(BY_DEFAULT)


def settings_affecting(
    effect: Effect, section: BaseModel, *, skip: Collection[str] = (), with_defaults: bool = False
) -> str:
    """Write the settings of a section that have an effect as JSON, leaving out the keys in `skip`.

    Settings at their default are left out unless `with_defaults` is set, so a key that a release adds changes nothing.
    """
    excluded = _unaffecting(effect, section) | dict.fromkeys(skip, True)
    return section.model_dump_json(exclude=excluded, exclude_defaults=not with_defaults)


def digest_affecting(effect: Effect, section: BaseModel) -> str:
    """Compute the SHA-256 of the settings of a section that have an effect."""
    return hashlib.sha256(settings_affecting(effect, section).encode()).hexdigest()


def _unaffecting(effect: Effect, section: BaseModel) -> dict[str, Any]:
    """Find the settings that lack an effect, in the form of pydantic's `exclude`.

    The marks of a nested section count too. A section inside a list or a mapping counts whole.
    """
    excluded: dict[str, Any] = {}
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if effect not in _effects_of(field):
            excluded[name] = True
        elif isinstance(value, BaseModel) and effect in BY_DEFAULT:
            excluded[name] = _unaffecting(effect, value)
    if effect not in BY_DEFAULT:
        excluded |= dict.fromkeys(section.model_extra or (), True)
    return excluded


def _effects_of(field: FieldInfo) -> Effect:
    effects = BY_DEFAULT
    for mark in field.metadata:
        if isinstance(mark, Affects):
            effects |= mark.effects
        elif isinstance(mark, DoesNotAffect):
            effects &= ~mark.effects
    return effects
