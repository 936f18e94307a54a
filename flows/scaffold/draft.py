"""What `init` is asked for, and the model that it drafts."""

from dataclasses import dataclass, field

from ...features.settings import Classes, Source, Timestamp
from ...trainers.tasks import Task


@dataclass(frozen=True)
class InitOptions:
    """The arguments of `adloom init`. Where an option is None, `init` guesses."""

    file: str
    label: str | None = None
    task: str | None = None
    name: str | None = None
    timestamp: str | None = None
    drop: tuple[str, ...] = ()
    no_header: bool = False
    valid: str | None = None
    test: str | None = None

    @property
    def split(self) -> dict[str, str]:
        """The model's `split`: the parts that have files of their own, each with its path."""
        paths = {"validation": self.valid, "holdout": self.test}
        return {part: path for part, path in paths.items() if path}


@dataclass
class Draft:
    """A model's section of the project file, which each guess adds to."""

    name: str
    task: Task
    source: Source
    label: str
    classes: Classes | None = None  # of a binary label
    class_note: str = ""  # how many rows are positive
    timestamp: Timestamp | None = None
    has_old_data: bool = False  # then a new project gets `now: data`
    fields: dict[str, list[str]] = field(default_factory=dict)  # the inputs, by kind
    left_out: dict[str, str] = field(default_factory=dict)  # the other columns, each with the reason
    split: dict[str, str] = field(default_factory=dict)

    def add_input(self, name: str, kind: str) -> None:
        self.fields.setdefault(kind, []).append(name)

    def leave_out(self, name: str, reason: str) -> None:
        """Record why a column is no input, and take it out of the inputs if it was one."""
        self.left_out[name] = reason
        remaining = {kind: [other for other in names if other != name] for kind, names in self.fields.items()}
        self.fields = {kind: names for kind, names in remaining.items() if names}
