"""Where a project is, and where its state lives."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout

from .errors import AdloomError, Busy, UsageError

PROJECT_FILE = "adloom.yaml"
MAX_LOG_BYTES = 16 << 20


def project_file(path: str | Path) -> Path:
    """The project file that a folder or file name stands for, whether or not it exists."""
    path = Path(path).absolute()
    return path if path.suffix in (".yaml", ".yml") or path.is_file() else path / PROJECT_FILE


def state_folder(root: Path) -> Path:
    return root / (os.environ.get("ADLOOM_STATE") or ".adloom")


@dataclass(frozen=True)
class Workspace:
    """A project's folder and its service addresses, which may hold secrets."""

    file: Path
    state: Path  # embedded state, and caches
    database_url: str = field(repr=False)
    artifacts: str = field(repr=False)
    redis_url: str | None = field(repr=False)
    webhook_url: str | None = field(repr=False)
    ray_address: str | None

    @classmethod
    def locate(cls, path: str | Path = ".") -> "Workspace":
        file = project_file(path)
        if not file.is_file():
            raise UsageError(
                f"{file} does not exist. Create it with `adloom init FILE --label COLUMN`, "
                "or name another project with --project."
            )
        state = state_folder(file.parent)
        if not (state / ".gitignore").exists():
            try:
                state.mkdir(parents=True, exist_ok=True)
                (state / ".gitignore").write_text("*\n")
            except OSError as error:
                raise AdloomError(f"{state}: {error.strerror}. ADLOOM_STATE can name another folder for it.") from None
        database_url, artifacts = _embedded(state)
        return cls(
            file,
            state,
            os.environ.get("ADLOOM_DATABASE_URL") or database_url,
            os.environ.get("ADLOOM_ARTIFACTS") or artifacts,
            os.environ.get("ADLOOM_REDIS_URL") or None,
            os.environ.get("ADLOOM_WEBHOOK_URL") or None,
            os.environ.get("RAY_ADDRESS") or None,
        )

    def embedded(self) -> "Workspace":
        """As it is with no address set."""
        return Workspace(self.file, self.state, *_embedded(self.state), None, self.webhook_url, None)

    @property
    def uses_sqlite(self) -> bool:
        return self.database_url.startswith("sqlite")

    @property
    def has_own_artifacts(self) -> bool:
        return self.artifacts == self.embedded().artifacts

    def on_this_node(self) -> "Workspace":
        """For a process of a Ray cluster, whose machine may not have the project's folder."""
        if self.state.exists():
            return self
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return replace(self, state=cache / "adloom")

    @property
    def root(self) -> Path:
        return self.file.parent

    @property
    def log_file(self) -> Path:
        return self.folder("logs") / "engines.log"

    def rotate_log(self) -> None:
        """A long log becomes `.1`. It is copied and emptied, because running engines keep it open."""
        if (log := self.log_file).exists() and log.stat().st_size > MAX_LOG_BYTES:
            shutil.copyfile(log, log.with_suffix(".log.1"))
            log.write_bytes(b"")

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
            raise Busy(busy) from None
        with held:
            yield

    def is_locked(self, name: str) -> bool:
        try:
            with FileLock(self.folder("locks") / name, timeout=0):
                return False
        except Timeout:
            return True


def _embedded(state: Path) -> tuple[str, str]:
    return f"sqlite:///{quote(str(state / 'registry.db'))}", str(state / "artifacts")
