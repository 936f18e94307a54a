"""Writes a drafted model into the project file, with a comment on each guess."""

import os
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from ...infra.errors import UsageError
from ...infra.storage import staged
from ...infra.workspace import project_file
from ..project.file import parse_settings, read_yaml
from .draft import Draft

_ABOUT = {
    "numeric": "Numbers, embedded with AutoDis. Move any that are really codes to categorical.",
    "categorical": "Text, and numbers that look like ids.",
    "lists": "Several keys in a row.",
}
_ABOUT_SOURCE = {
    "columns": "The file has no header, so these name its columns.",
    "numbers": "The marks for thousands and decimals in these columns.",
    "quote": "What encloses a value that holds the separator. With none, a quote is an ordinary character.",
    "escape": "This makes the next quote or separator part of the value.",
    "null_values": "Text that means missing, in any column.",
    "lists": "How these columns write several keys.",
    "exclude": "Days that lack their rows, or lie far from the rest. Remove a range once its data is mended.",
}


def add_model(project: str, draft: Draft) -> Path:
    """An existing file keeps all of its text."""
    file = project_file(project)
    if file.exists():
        text = file.read_text("utf-8-sig")
        if draft.name in parse_settings(read_yaml(text, str(file)), str(file)).models:
            raise UsageError(f'{file} has a model "{draft.name}" already. Choose another --name, or remove that one.')
    else:
        text = f"name: {_flow(file.resolve().parent.name)}\n"
        text += "now: data  # the data is old, so the present is its newest event, not the clock\n" * draft.old
    heading = re.search(
        r"^models:[ \t]*(#.*)?\n((?:[ \t]*(?:#.*)?\n)*([ ]*).*(?:\n(?:[ \t#].*)?)*)", text + "\n", re.MULTILINE
    )
    lines = "\n".join(_model_lines(draft, file.parent)) + "\n"
    if heading:
        before, after = text[: heading.end()].rstrip("\n"), text[heading.end() :]
        if heading[3]:
            text = f"{before}\n\n{textwrap.indent(lines, heading[3])}{after and chr(10) + after}"
        else:  # a heading with nothing under it
            text = f"{text[: heading.start(2)].rstrip()}\n{textwrap.indent(lines, '  ')}{text[heading.start(2) :]}"
    else:
        text = f"{text.rstrip()}\n\nmodels:\n{textwrap.indent(lines, '  ')}"
    parse_settings(read_yaml(text, f"{file} with the new model"), f"{file} with the new model")
    with staged(file.resolve()) as target:
        target.write_text(text, "utf-8")
    return file


def summary(file: Path, draft: Draft) -> str:
    fields = ", ".join(f"{len(names)} {kind.removesuffix('s')}" for kind, names in draft.fields.items())
    lines = [f'Wrote model "{draft.name}" to {os.path.relpath(file)}: {draft.task}, with {fields} inputs.']
    if draft.classes:
        lines.append(f'  Label: "{draft.label}", positive if "{draft.classes.positive[0]}" ({draft.class_note}).')
    if draft.timestamp:
        lines.append(f'  Timestamp: "{draft.timestamp.column}". Given three or more times, the newest are held out.')
    if draft.source.exclude:
        ranges = ", ".join(f"from {start:%F} until {end:%F}" for start, end in draft.source.exclude)
        lines.append(f"  Excluded (days that lack their rows, or lie far from the rest): {ranges}")
    lines += [f"  Left out ({reason}): {names}" for reason, names in _left_out(draft)]
    return "\n".join([*lines, "Check the guesses there. Then `adloom train` tries it, and `adloom run` ships it."])


def _model_lines(draft: Draft, root: Path) -> Iterator[str]:
    source: dict[str, Any] = {"path": _relative(draft.source.path, root)}
    source |= draft.source.model_dump(mode="json", exclude={"path"}, exclude_defaults=True)
    if draft.source.exclude:
        source["exclude"] = [[start.date(), end.date()] for start, end in draft.source.exclude]
    yield f"{_flow(draft.name)}:"
    yield f"  task: {draft.task}"
    yield "  source:"
    for key, value in source.items():
        yield from _entry(key, value, 4, _ABOUT_SOURCE.get(key, ""))
    yield from _entry("label", draft.label, 2)
    if draft.classes:
        classes = {"positive": draft.classes.positive[0], "negative": draft.classes.negative[0]}
        yield from _entry("classes", classes, 2, f"{draft.class_note}. Any other value is refused.")
    if draft.timestamp:
        timestamp = draft.timestamp.model_dump() if draft.timestamp.format else draft.timestamp.column
        yield from _entry("timestamp", timestamp, 2, "The newest rows are held out. No zone means UTC.")
    for kind, about in _ABOUT.items():
        if kind in draft.fields:
            yield from _entry(kind, draft.fields[kind], 2, about)
    for reason, names in _left_out(draft):
        yield from (f"  # {line}" for line in textwrap.wrap(_printable(f"Left out ({reason}): {names}"), 96))
    if draft.split:
        yield from _entry("split", {part: _relative(path, root) for part, path in draft.split.items()}, 2)


def _left_out(draft: Draft) -> Iterator[tuple[str, str]]:
    for reason in dict.fromkeys(draft.left_out.values()):
        yield reason, ", ".join(_flow(name) for name, why in draft.left_out.items() if why == reason)


def _printable(text: str) -> str:
    """A reason may quote a value, and YAML allows no control character even in a comment."""
    return "".join(character if character.isprintable() else " " for character in text)


def _entry(key: str, value: Any, indent: int, comment: str = "") -> Iterator[str]:
    margin = " " * indent
    if comment:
        yield f"{margin}# {comment}"
    yield f"{margin}{key}: " + _flow(value, 90).replace("\n", "\n" + margin)


def _flow(value: Any, width: float = float("inf")) -> str:
    listed = yaml.safe_dump([value], default_flow_style=True, width=width, allow_unicode=True, sort_keys=False)
    return listed.strip()[1:-1]


def _relative(path: str, root: Path) -> str:
    """Relative to the project, so that its folder can move, unless it was given in full."""
    return path if "://" in path or Path(path).is_absolute() else os.path.relpath(path, root)
