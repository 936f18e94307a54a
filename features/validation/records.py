"""What the checks remember of a subject in the registry, and which of them `adloom accept` has waived."""

from collections.abc import Iterable, Sequence
from typing import Self

from pydantic import BaseModel

from ...infra.registry import Registry
from .checks import Check

NOTE_PREFIX = "baseline/"


class Record(BaseModel):
    """Each kind of check adds its own fields to these."""

    waived: list[tuple[str, str | None]] = []  # checks and their columns, until data next passes
    once: bool = False  # whether the data that they let pass says nothing of what is normal

    @classmethod
    def load(cls, registry: Registry, subject: str) -> Self:
        return cls.model_validate(registry.note(NOTE_PREFIX + subject) or {})

    def store(self, registry: Registry, subject: str) -> None:
        registry.set_note(NOTE_PREFIX + subject, self.model_dump(mode="json"))

    def waives(self, check: Check) -> bool:
        return check.subject is not None and (check.check, check.column) in self.waived

    def unwaived(self, checks: Iterable[Check]) -> list[Check]:
        return [check for check in checks if not self.waives(check)]


def waive(registry: Registry, checks: Sequence[Check], once: bool) -> None:
    """Let these failed checks pass the next time. Unless `once`, that data then sets what is normal."""
    for subject in {check.subject for check in checks if check.subject}:
        note = registry.note(NOTE_PREFIX + subject) or {}
        added = [[check.check, check.column] for check in checks if check.subject == subject]
        registry.set_note(NOTE_PREFIX + subject, note | {"waived": [*note.get("waived", []), *added], "once": once})
