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
    """Give the project file that a folder or file name stands for, whether or not it exists."""
    path = Path(path).absolute()
    return path if path.suffix in (".yaml", ".yml") or path.is_file() else path / PROJECT_FILE


def state_folder(root: Path) -> Path:
    """Give the folder of a project's embedded state and caches."""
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
        """Find a project by its folder or its file, and read its service addresses from the environment."""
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
        return cls(
            file=file,
            state=state,
            database_url=os.environ.get("ADLOOM_DATABASE_URL") or _embedded_database_url(state),
            artifacts=os.environ.get("ADLOOM_ARTIFACTS") or _embedded_artifacts(state),
            redis_url=os.environ.get("ADLOOM_REDIS_URL") or None,
            webhook_url=os.environ.get("ADLOOM_WEBHOOK_URL") or None,
            ray_address=os.environ.get("RAY_ADDRESS") or None,
        )

    def embedded(self) -> "Workspace":
        """Give this workspace as it is without shared services, with all of its state in the state folder."""
        return replace(
            self,
            database_url=_embedded_database_url(self.state),
            artifacts=_embedded_artifacts(self.state),
            redis_url=None,
            ray_address=None,
        )

    @property
    def uses_sqlite(self) -> bool:
        return self.database_url.startswith("sqlite")

    @property
    def has_own_artifacts(self) -> bool:
        """Whether the artifacts are in the state folder, where no other project has any."""
        return self.artifacts == _embedded_artifacts(self.state)

    def on_this_node(self) -> "Workspace":
        """Adapt this workspace to a node of a Ray cluster, which may not have the project's folder."""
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
        """Move a long log to `.1`. It is copied and emptied, because running engines keep it open."""
        log = self.log_file
        if log.exists() and log.stat().st_size > MAX_LOG_BYTES:
            shutil.copyfile(log, log.with_suffix(".log.1"))
            log.write_bytes(b"")

    def folder(self, *names: str) -> Path:
        """Give a folder of embedded state, created on first use."""
        path = self.state.joinpath(*names)
        path.mkdir(parents=True, exist_ok=True)
        return path

    @contextmanager
    def lock(self, name: str, *, busy: str | None = None) -> Iterator[None]:
        """Hold a lock that dies with its holder. With `busy`, fail with that message instead of waiting."""
        try:
            held = FileLock(self.folder("locks") / name).acquire(timeout=0.2 if busy else -1)
        except Timeout:
            raise Busy(busy) from None
        with held:
            yield

    def is_locked(self, name: str) -> bool:
        """Say whether anyone holds a lock at this moment."""
        try:
            with FileLock(self.folder("locks") / name, timeout=0):
                return False
        except Timeout:
            return True


def _embedded_database_url(state: Path) -> str:
    return f"sqlite:///{quote(str(state / 'registry.db'))}"


def _embedded_artifacts(state: Path) -> str:
    return str(state / "artifacts")
