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

_KIND_COMMENTS = {
    "numeric": "Numbers, embedded with AutoDis. Move any that are really codes to categorical.",
    "categorical": "Text, and numbers that look like ids.",
    "lists": "Several keys in a row.",
}
_SOURCE_COMMENTS = {
    "columns": "The file has no header, so these name its columns.",
    "numbers": "The marks for thousands and decimals in these columns.",
    "quote": "What encloses a value that holds the separator. With none, a quote is an ordinary character.",
    "escape": "This makes the next quote or separator part of the value.",
    "null_values": "Text that means missing, in any column.",
    "lists": "How these columns write several keys.",
    "exclude": "Days that lack their rows, or lie far from the rest. Remove a range once its data is mended.",
}

# The line `models:` and what is indented below it. A YAML library would drop the user's comments, or reflow them.
_MODELS_SECTION = re.compile(
    r"""
    ^models:[ \t]*(?:\#.*)?\n
    (?P<body>
        (?:[ \t]*(?:\#.*)?\n)*     # blank lines and comments
        (?P<indent>[ ]*).*         # the first other line, which is not indented if there is no model
        (?:\n(?:[ \t\#].*)?)*      # the lines up to the next top-level key
    )
    """,
    re.MULTILINE | re.VERBOSE,
)


def add_model(project: str, draft: Draft) -> Path:
    """Write the model into a project file, and give that file's path. An existing file keeps all of its text."""
    file = project_file(project)
    if file.exists():
        text = file.read_text("utf-8-sig")
        if draft.name in _model_names(text, str(file)):
            raise UsageError(f'{file} has a model "{draft.name}" already. Choose another --name, or remove that one.')
    else:
        text = f"name: {_inline_yaml(file.resolve().parent.name)}\n"
        if draft.has_old_data:
            text += "now: data  # the data is old, so the present is its newest event, not the clock\n"

    text = _with_model(text, "\n".join(_model_lines(draft, root=file.parent)) + "\n")
    _model_names(text, f"{file} with the new model")  # so that a file that would not load is never written
    with staged(file.resolve()) as target:
        target.write_text(text, "utf-8")
    return file


def summary(file: Path, draft: Draft) -> str:
    """Tell the user what was written, and what to do next."""
    inputs = ", ".join(f"{len(names)} {kind.removesuffix('s')}" for kind, names in draft.fields.items())
    lines = [f'Wrote model "{draft.name}" to {os.path.relpath(file)}: {draft.task.name}, with {inputs} inputs.']
    if draft.classes:
        lines.append(f'  Label: "{draft.label}", positive if "{draft.classes.positive[0]}" ({draft.class_note}).')
    if draft.timestamp:
        lines.append(f'  Timestamp: "{draft.timestamp.column}". Given three or more times, the newest are held out.')
    if draft.source.exclude:
        ranges = ", ".join(f"from {start:%F} until {end:%F}" for start, end in draft.source.exclude)
        lines.append(f"  Excluded (days that lack their rows, or lie far from the rest): {ranges}")
    lines += [f"  {note}" for note in _left_out_notes(draft)]
    lines.append("Check the guesses there. Then `adloom train` tries it, and `adloom run` ships it.")
    return "\n".join(lines)


def _model_names(text: str, place: str) -> list[str]:
    """Parse a project file's text, which refuses it if it is not valid, and list its models."""
    return list(parse_settings(read_yaml(text, place), place).models)


def _with_model(text: str, model: str) -> str:
    """Put a model's lines at the end of `models`, indented as the others there are."""
    section = _MODELS_SECTION.search(text + "\n")
    if not section:
        return f"{text.rstrip()}\n\nmodels:\n{textwrap.indent(model, '  ')}"
    if not section["indent"]:  # a heading with nothing under it
        before = text[: section.start("body")].rstrip()
        after = text[section.start("body") :]
        return f"{before}\n{textwrap.indent(model, '  ')}{after}"
    before = text[: section.end()].rstrip("\n")
    after = text[section.end() :]
    extended = f"{before}\n\n{textwrap.indent(model, section['indent'])}"
    return f"{extended}\n{after}" if after else extended


def _model_lines(draft: Draft, root: Path) -> Iterator[str]:
    source: dict[str, Any] = {"path": _relative(draft.source.path, root)}
    source |= draft.source.model_dump(mode="json", exclude={"path"}, exclude_defaults=True)
    if draft.source.exclude:
        source["exclude"] = [[start.date(), end.date()] for start, end in draft.source.exclude]

    yield f"{_inline_yaml(draft.name)}:"
    yield f"  task: {draft.task.name}"
    yield "  source:"
    for key, value in source.items():
        yield from _entry(key, value, indent=4, comment=_SOURCE_COMMENTS.get(key, ""))
    yield from _entry("label", draft.label)
    if draft.classes:
        classes = {"positive": draft.classes.positive[0], "negative": draft.classes.negative[0]}
        yield from _entry("classes", classes, comment=f"{draft.class_note}. Any other value is refused.")
    if draft.timestamp:
        timestamp = draft.timestamp.model_dump() if draft.timestamp.format else draft.timestamp.column
        yield from _entry("timestamp", timestamp, comment="The newest rows are held out. No zone means UTC.")
    for kind, comment in _KIND_COMMENTS.items():
        if kind in draft.fields:
            yield from _entry(kind, draft.fields[kind], comment=comment)
    for note in _left_out_notes(draft):
        for line in textwrap.wrap(_printable(note), width=96):
            yield f"  # {line}"
    if draft.split:
        yield from _entry("split", {part: _relative(path, root) for part, path in draft.split.items()})


def _left_out_notes(draft: Draft) -> list[str]:
    """Write one note for each reason, with the columns that it left out."""
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in draft.left_out.items():
        names_by_reason.setdefault(reason, []).append(_inline_yaml(name))
    return [f"Left out ({reason}): {', '.join(names)}" for reason, names in names_by_reason.items()]


def _printable(text: str) -> str:
    """Blank out control characters. A reason may quote a value, and YAML allows none even in a comment."""
    return "".join(character if character.isprintable() else " " for character in text)


def _entry(key: str, value: Any, *, indent: int = 2, comment: str = "") -> Iterator[str]:
    margin = " " * indent
    if comment:
        yield f"{margin}# {comment}"
    yield f"{margin}{key}: " + _inline_yaml(value, width=90).replace("\n", "\n" + margin)


def _inline_yaml(value: Any, width: float = float("inf")) -> str:
    """Write a value in YAML's flow style. It is dumped inside a list, since a bare scalar would end in "..."."""
    listed = yaml.safe_dump([value], default_flow_style=True, width=width, allow_unicode=True, sort_keys=False)
    return listed.strip()[1:-1]


def _relative(path: str, root: Path) -> str:
    """Make a path relative to the project, so that its folder can move, unless it was given in full."""
    return path if "://" in path or Path(path).is_absolute() else os.path.relpath(path, root)
