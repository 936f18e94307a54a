"""Reads the source of a user's backbone, and of the modules beside it that it imports. Nothing here runs that code."""

import ast
import hashlib
import importlib.util
import json
import sys
import tokenize
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path

from ...infra.errors import UsageError
from ..settings import is_import_path

# Gives the path of a top-level module, without its ".py", or None if the module is not to be copied.
Locator = Callable[[str], Path | None]


@dataclass(frozen=True)
class CodeSnapshot:
    """A backbone's code as it was when a run read it. It travels in the training job, and stays in the manifest."""

    digest: str  # changes with any edit
    # Source by path, such as "nets.py" or "blocks/__init__.py". It is empty for a package that pip installed.
    files: dict[str, str]


def code_digest(backbone: str | None, project_folder: Path) -> str:
    """Identify the present code of a user's backbone. A built-in one gives an empty string."""
    snapshot = take_snapshot(backbone, project_folder)
    return snapshot.digest if snapshot else ""


def take_snapshot(backbone: str | None, project_folder: Path) -> CodeSnapshot | None:
    """Read the code that `model.backbone` names, unless that is a built-in backbone."""
    if backbone is None or not is_import_path(backbone):
        return None
    module = backbone.partition(":")[0]
    top = module.partition(".")[0]

    def beside_project(name: str) -> Path | None:
        is_standard = name != top and name in sys.stdlib_module_names
        return project_folder / name if not is_standard and _is_module_in(project_folder, name) else None

    if beside_project(top):
        files = _read_with_imports(module, beside_project)
    elif installed := _installed_path(top):
        files = _read_with_imports(module, {top: installed}.get)
        if _must_stay_installed(top, installed):
            return CodeSnapshot(_digest(files), files={})
    else:
        files = {}
    if path_of(module, files) is None:
        expected = project_folder / f"{module.replace('.', '/')}.py"
        raise UsageError(
            f'model.backbone is "{backbone}", but there is no module "{module}". Write {expected}, or install it.'
        )
    return CodeSnapshot(_digest(files), files)


def path_of(module: str, files: dict[str, str]) -> str | None:
    """Find a module's file in a snapshot."""
    stem = module.replace(".", "/")
    return next((path for path in (f"{stem}/__init__.py", f"{stem}.py") if path in files), None)


def _digest(files: dict[str, str]) -> str:
    return hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()


def _is_module_in(folder: Path, name: str) -> bool:
    if (folder / f"{name}.py").is_file() or (folder / name / "__init__.py").is_file():
        return True
    # As in Python, a folder without `__init__.py` gives way to an installed module of its name.
    return (folder / name).is_dir() and not _is_regular_module(_find_spec(name))


def _find_spec(top: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(top)
    except ValueError:  # a module that has no spec, such as a script's `__main__`
        return None


def _is_regular_module(spec: ModuleSpec | None) -> bool:
    return spec is not None and spec.origin is not None


def _installed_path(top: str) -> Path | None:
    spec = _find_spec(top)
    if spec is None:
        return None
    if spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    return Path(spec.origin).with_suffix("") if spec.origin else None


def _must_stay_installed(top: str, path: Path) -> bool:
    """Say whether a module is a library, which may have compiled parts and data files that a copy would lack.

    A single source file, an editable install and a package on PYTHONPATH count as the user's working code.
    """
    is_single_source_file = path.with_name(f"{path.name}.py").is_file()
    is_among_pip_packages = any(path.parent.glob("*.dist-info"))
    return top == "adloom" or (is_among_pip_packages and not is_single_source_file)


def _read_with_imports(module: str, locate: Locator) -> dict[str, str]:
    """Read a module, and follow its import statements as far as `locate` finds them."""
    files: dict[str, str] = {}
    waiting = {module}
    seen = set()
    while waiting:
        name = waiting.pop()
        seen.add(name)
        top, *below = name.split(".")
        if top_path := locate(top):
            parent = name.rpartition(".")[0]
            needed = {parent} if parent else set()
            path = top_path.joinpath(*below)
            stem = name.replace(".", "/")
            if (path / "__init__.py").is_file():
                files[f"{stem}/__init__.py"], imported = _read(path / "__init__.py", package=name)
                needed |= imported
            elif (file := path.with_name(f"{path.name}.py")).is_file():
                files[f"{stem}.py"], imported = _read(file, package=parent)
                needed |= imported
            elif path.is_dir():
                files[f"{stem}/__init__.py"] = ""
            waiting |= needed - seen
    return dict(sorted(files.items()))


def _read(file: Path, *, package: str) -> tuple[str, set[str]]:
    """Give a file's source, and the full name of all that it imports."""
    try:
        with tokenize.open(file) as stream:  # which heeds a declared encoding
            source = stream.read()
        tree = ast.parse(source, file.name)
    except (SyntaxError, OSError, ValueError) as error:
        raise UsageError(f"model.backbone needs {file}, which cannot be read as Python: {error}") from error
    return source, set(_imported_names(tree, package))


def _imported_names(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:  # a relative import from outside any package, which fails when it is run
                continue
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)  # each may be a submodule
