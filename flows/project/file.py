"""Reads `adloom.yaml`, applies `--set`, and explains what is wrong with either."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import ValidationError

from ...infra.errors import UsageError
from ...infra.registry import Registry
from ...infra.workspace import Workspace
from .settings import Project, ProjectSettings

MAX_BYTES = 1 << 20
_SHORTHANDS = {"source": "path", "timestamp": "column"}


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
    """`overrides` are `KEY=VALUE` inside the section of `model`, or of every model."""
    workspace = Workspace.locate(path)
    if workspace.file.stat().st_size > MAX_BYTES:
        raise UsageError(f"{workspace.file} is larger than {MAX_BYTES >> 20} MiB, which no project file is.")
    given = read_yaml(content := workspace.file.read_bytes(), str(workspace.file))
    project = Project(workspace, parse_settings(given, str(workspace.file)), content)
    names = project.model_names(model)
    if not overrides:
        return project
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key:
            raise UsageError(f"--set {override}: write KEY=VALUE, such as train.seed=2.")
        for name in names:
            given = _with(given, ["models", name, *key.split(".")], read_yaml(text, f"--set {key}"))
    return Project(workspace, parse_settings(given, "--set"), is_overridden=True)


def accept_project(project: Project, registry: Registry) -> None:
    """Scheduled runs use these settings from now on, whatever becomes of the file."""
    registry.set_note("project", base64.b64encode(project.text).decode())


def accepted_project(workspace: Workspace, registry: Registry) -> Project:
    text, origin = base64.b64decode(registry.note("project")), str(workspace.file)
    return Project(workspace, parse_settings(read_yaml(text, origin), origin), text)


def read_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{origin}{line}: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{origin} is not YAML in UTF-8: {str(error).splitlines()[0]}") from None


def parse_settings(given: Any, origin: str) -> ProjectSettings:
    try:
        return ProjectSettings.model_validate(given)
    except ValidationError as error:
        raise UsageError("\n".join(_explain(origin, fault) for fault in error.errors()[:10])) from None


def _with(section: Any, path: Sequence[str], value: Any) -> Any:
    """A copy with one value replaced. Sections that YAML anchors share stay as they are."""
    if not path:
        return value
    section = section if isinstance(section, dict) else {}
    inner = section.get(path[0])
    if isinstance(inner, str) and path[0] in _SHORTHANDS:
        inner = {_SHORTHANDS[path[0]]: inner}
    return section | {path[0]: _with(inner, path[1:], value)}


def _explain(origin: str, fault: Any) -> str:
    place = ".".join(str(part) for part in fault["loc"] if "[" not in str(part))
    message = fault["msg"].removeprefix("Value error, ").replace("Field required", "this key is required")
    if isinstance(fault["input"], str) and fault["type"] != "value_error":
        message += f', not "{fault["input"][:60]}"'
    return ": ".join(filter(None, (origin, place, message)))
