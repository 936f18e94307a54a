"""What `init` is asked for, and the model that it drafts."""

from dataclasses import dataclass, field

from ...features.settings import Classes, Source, Timestamp


@dataclass(frozen=True)
class Request:
    file: str
    label: str | None = None
    task: str | None = None
    name: str | None = None
    timestamp: str | None = None
    drop: tuple[str, ...] = ()
    no_header: bool = False
    valid: str | None = None
    test: str | None = None


@dataclass
class Draft:
    name: str
    task: str
    source: Source
    label: str
    classes: Classes | None = None
    class_note: str = ""
    timestamp: Timestamp | None = None
    old: bool = False
    fields: dict[str, list[str]] = field(default_factory=dict)  # by kind
    left_out: dict[str, str] = field(default_factory=dict)  # and why
    split: dict[str, str] = field(default_factory=dict)

    def leave_out(self, name: str, reason: str) -> None:
        self.left_out[name] = reason
        others = {kind: [other for other in names if other != name] for kind, names in self.fields.items()}
        self.fields = {kind: names for kind, names in others.items() if names}
