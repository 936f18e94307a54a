"""What the checks remember between runs, and which of them `adloom accept` has waived.

Each record is a note in the registry. Its "subject" names what it is about, such as "model ctr".
"""

from collections.abc import Iterable, Sequence
from typing import Self

from pydantic import BaseModel

from ...infra.registry import Note, Registry
from .checks import Check

NOTE_NAME = "baseline"


class CheckMemory(BaseModel):
    """The waivers of one subject. Each family of checks has a subclass, which adds what it remembers."""

    waived: list[tuple[str, str | None]] = []  # checks by name and column. Data that passes clears the list.
    once: bool = False  # whether the data that the waivers let pass says nothing of what is normal

    @classmethod
    def load(cls, registry: Registry, subject: str) -> Self:
        """Read a subject's record, which is empty if it has none yet."""
        return Note(NOTE_NAME, cls).about(subject).read(registry) or cls()

    def store(self, registry: Registry, subject: str) -> None:
        Note(NOTE_NAME, type(self)).about(subject).write(registry, self)

    def waives(self, check: Check) -> bool:
        return check.subject is not None and (check.check, check.column) in self.waived

    def unwaived(self, checks: Iterable[Check]) -> list[Check]:
        return [check for check in checks if not self.waives(check)]


class _AnyRecord(CheckMemory, extra="allow"):
    """A record of any family, whose own fields are kept as they are stored."""


def waive(registry: Registry, checks: Sequence[Check], once: bool) -> None:
    """Let these failed checks pass the next time. Unless `once`, that data then sets what is normal."""
    for subject in {check.subject for check in checks if check.subject}:
        record = _AnyRecord.load(registry, subject)
        record.waived += [(check.check, check.column) for check in checks if check.subject == subject]
        record.once = once
        record.store(registry, subject)
