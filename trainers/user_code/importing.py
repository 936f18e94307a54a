"""Imports modules from a snapshot, under a name of its own, so that one process can hold several versions of a file."""

import builtins
import importlib
import sys
import traceback
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .snapshot import CodeSnapshot, path_of


class SnapshotImporter(MetaPathFinder, Loader):
    """Serves a snapshot's modules from memory, as the submodules of a package that is named after its digest."""

    def __init__(self, snapshot: CodeSnapshot) -> None:
        self._files = snapshot.files
        self._package = f"_adloom_code_{snapshot.digest[:16]}"

    def import_module(self, name: str) -> ModuleType:
        """Import a module from the snapshot or, if the snapshot does not hold it, from where it is installed."""
        if not self._holds(name):
            return importlib.import_module(name)
        if self._package not in sys.modules:
            sys.meta_path.insert(0, self)
        return importlib.import_module(f"{self._package}.{name}")

    def describe(self, error: BaseException) -> str:
        """Put an error into words, with the last line of the user's code that it passed through."""
        text = f"{type(error).__name__}: {error}".replace(f"{self._package}.", "")
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            package, _, path = frame.filename.partition("/")
            if package == self._package:
                return f"{path}, line {frame.lineno}: {text}"
        return text

    # The next three methods are what Python's import system and its tracebacks call.

    def find_spec(self, fullname: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if fullname == self._package:
            return ModuleSpec(fullname, self, is_package=True)
        if file := self._file_of(fullname):
            return ModuleSpec(fullname, self, is_package=file.endswith("/__init__.py"))
        return None

    def exec_module(self, module: ModuleType) -> None:
        if file := self._file_of(module.__name__):
            # An import statement calls the `__import__` among its own module's builtins, so this affects no other.
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
            code = compile(self._files[file], f"{self._package}/{file}", "exec", dont_inherit=True)
            exec(code, vars(module))

    def get_source(self, fullname: str) -> str | None:
        file = self._file_of(fullname)
        return self._files[file] if file else None

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        """Stand in for `__import__`, and turn `import layers` into an import of the snapshot's `layers`."""
        if level > 0 or not self._holds(name):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self._package}.{name}", globals, locals, fromlist)
        if fromlist:
            return module
        top = name.partition(".")[0]  # `import a.b` binds `a`
        return sys.modules[f"{self._package}.{top}"]

    def _holds(self, name: str) -> bool:
        top = name.partition(".")[0]
        return path_of(top, self._files) is not None

    def _file_of(self, fullname: str) -> str | None:
        package, _, name = fullname.partition(".")
        return path_of(name, self._files) if package == self._package else None
