"""Where a project is, and where its state lives."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import AdloomError, UsageError

PROJECT_FILE = "adloom.yaml"


def project_file(path: str | Path) -> Path:
    """The project file that a folder or file name stands for, whether or not it exists."""
    path = Path(path).absolute()
    return path if path.suffix in (".yaml", ".yml") or path.is_file() else path / PROJECT_FILE


@dataclass(frozen=True)
class Workspace:
    """A project's folder and its service addresses, which may hold secrets."""

    file: Path
    database_url: str = field(repr=False)
    artifacts: str = field(repr=False)
    redis_url: str | None = field(repr=False)

    @classmethod
    def locate(cls, path: str | Path = ".") -> "Workspace":
        file = project_file(path)
        if not file.is_file():
            raise UsageError(
                f"{file} does not exist. Create it with `adloom init FILE --label COLUMN`, "
                "or name another project with --project."
            )
        state = file.parent / ".adloom"
        if not (state / ".gitignore").exists():
            state.mkdir(exist_ok=True)
            (state / ".gitignore").write_text("*\n")
        return cls(
            file,
            os.environ.get("ADLOOM_DATABASE_URL") or f"sqlite:///{state / 'registry.db'}",
            os.environ.get("ADLOOM_ARTIFACTS") or str(state / "artifacts"),
            os.environ.get("ADLOOM_REDIS_URL") or None,
        )

    @property
    def root(self) -> Path:
        return self.file.parent

    @property
    def state(self) -> Path:
        return self.root / ".adloom"

    @property
    def log_file(self) -> Path:
        return self.folder("logs") / "engines.log"

    def folder(self, *names: str) -> Path:
        """A folder of embedded state, created on first use."""
        path = self.state.joinpath(*names)
        path.mkdir(parents=True, exist_ok=True)
        return path

    @contextmanager
    def lock(self, name: str, *, busy: str | None = None) -> Iterator[None]:
        """A lock that dies with its holder. With `busy`, fails with that message instead of waiting."""
        try:
            held = FileLock(self.folder("locks") / name).acquire(timeout=0.2 if busy else -1)
        except Timeout:
            raise AdloomError(busy) from None
        with held:
            yield

    def is_locked(self, name: str) -> bool:
        try:
            with FileLock(self.folder("locks") / name, timeout=0):
                return False
        except Timeout:
            return True
