"""Small documents that other parts of adloom keep in the registry, each under a name and with a type."""

from dataclasses import dataclass
from datetime import datetime

from .registry import Registry
from .serialization import from_json, to_json


@dataclass(frozen=True)
class Note[T]:
    """The name and the type of a stored document. Declare it beside the code that uses it:

        HEALTH = Note("health", Health)
        HEALTH.about("ctr").write(registry, health)  # stored as "health/ctr"
        HEALTH.about("ctr").read(registry)  # a Health, or None

    The type is any that pydantic can validate, such as a model, a dataclass, `datetime` or `list[str]`.
    """

    name: str
    value_type: type[T]

    def about(self, subject: str) -> Note[T]:
        """Return the note of this kind that belongs to one model, view or job."""
        return Note(f"{self.name}/{subject}", self.value_type)

    def read(self, registry: Registry) -> T | None:
        """Return the stored value, or None if the note has never been written."""
        content = registry.note(self.name)
        return None if content is None else from_json(self.value_type, content)

    def write(self, registry: Registry, value: T) -> None:
        """Store a value in place of any earlier one."""
        registry.set_note(self.name, to_json(self.value_type, value))


# These are written in `flows` and read in `serving`, which cannot import it.
HELD_JOBS = Note("held", list[str])  # the keys of the refresh and export jobs that `adloom pause` holds
CHECKED_NEWEST = Note("newest", datetime)  # about a model: the newest time in its source that has passed the checks
