"""Reads `adloom.yaml`, applies `--set`, and explains what is wrong with either."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import ValidationError

from ...infra.errors import UsageError
from ...infra.registry import Note, Registry
from ...infra.workspace import Workspace
from .settings import Project, ProjectSettings

MAX_BYTES = 1 << 20
MOST_FAULTS_SHOWN = 10
_SHORTHANDS = {"source": "path", "timestamp": "column"}  # a section that may be written as the value of this one key
_ACCEPTED_TEXT = Note("project", str)  # the file that `adloom up` last accepted, in base64


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text, for each setting to read as its own type. YAML would turn `no` and `007` into others."""

    yaml_implicit_resolvers: ClassVar = {  # pyright: ignore[reportIncompatibleVariableOverride]
        start: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f'"{key.value}" appears twice', problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def load_project(path: str | Path = ".", model: str | None = None, overrides: Sequence[str] = ()) -> Project:
    """Read a project. `overrides` are `KEY=VALUE` inside the section of `model`, or of every model."""
    workspace = Workspace.locate(path)
    origin = str(workspace.file)
    if workspace.file.stat().st_size > MAX_BYTES:
        raise UsageError(f"{origin} is larger than {MAX_BYTES >> 20} MiB, which no project file is.")
    text = workspace.file.read_bytes()
    document = read_yaml(text, origin)
    project = Project(workspace, parse_settings(document, origin), text)
    names = project.model_names(model)  # which also refuses a model that the project lacks
    if not overrides:
        return project
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals or not key:
            raise UsageError(f"--set {override}: write KEY=VALUE, such as train.seed=2.")
        for name in names:
            document = _with_value(document, ["models", name, *key.split(".")], read_yaml(value, f"--set {key}"))
    return Project(workspace, parse_settings(document, "--set"), is_overridden=True)


def accept_project(project: Project, registry: Registry) -> None:
    """Have scheduled runs use these settings from now on, whatever becomes of the file."""
    _ACCEPTED_TEXT.write(registry, base64.b64encode(project.text).decode())


def accepted_project(workspace: Workspace, registry: Registry) -> Project:
    """Read the project as `adloom up` last accepted it."""
    encoded = _ACCEPTED_TEXT.read(registry)
    if encoded is None:
        raise UsageError(f"The registry has no settings from {workspace.file}. `adloom up` stores them as it starts.")
    text = base64.b64decode(encoded)
    origin = str(workspace.file)
    return Project(workspace, parse_settings(read_yaml(text, origin), origin), text)


def read_yaml(text: str | bytes, origin: str) -> Any:
    """Parse YAML, with its scalars left as text. An error names `origin`, a file or an option."""
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{origin}{line}: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{origin} is not YAML in UTF-8: {str(error).splitlines()[0]}") from None


def parse_settings(document: Any, origin: str) -> ProjectSettings:
    """Check what `read_yaml` gave, and turn it into settings. An error has a line for each wrong key."""
    try:
        return ProjectSettings.model_validate(document)
    except ValidationError as error:
        faults = error.errors()[:MOST_FAULTS_SHOWN]
        raise UsageError("\n".join(_explain(origin, fault) for fault in faults)) from None


def _with_value(section: Any, path: Sequence[str], value: Any) -> Any:
    """Copy a section with the value at `path` replaced, so that sections which YAML anchors share stay as they are."""
    if not path:
        return value
    key, *rest = path
    section = section if isinstance(section, dict) else {}
    inner = section.get(key)
    if isinstance(inner, str) and key in _SHORTHANDS:
        inner = {_SHORTHANDS[key]: inner}
    return section | {key: _with_value(inner, rest, value)}


def _explain(origin: str, fault: Any) -> str:
    """Write one of pydantic's errors as "file: models.ctr.train.epochs: what is wrong"."""
    # A part with a bracket is pydantic's name for a member of a union, and not a key.
    place = ".".join(str(part) for part in fault["loc"] if "[" not in str(part))
    message = fault["msg"].removeprefix("Value error, ").replace("Field required", "this key is required")
    if isinstance(fault["input"], str) and fault["type"] != "value_error":
        message += f', not "{fault["input"][:60]}"'
    return ": ".join(part for part in (origin, place, message) if part)
