"""Where a run's steps write what the next steps read."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...features.store.pinning import PinnedViews
from ...infra.workspace import Workspace


class Scratch:
    """A folder that lasts as long as one run."""

    def __init__(self, workspace: Workspace, folder: Path) -> None:
        self.folder = folder
        self.pinned_views = PinnedViews(workspace, folder / "views")

    def fresh_folder(self, name: str) -> Path:
        """Make an empty subfolder, also for a step that is tried again."""
        folder = self.folder / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


@contextmanager
def temporary_scratch(workspace: Workspace) -> Iterator[Scratch]:
    """Give a folder to work that is not a recorded run, such as `adloom validate` and `adloom compare`."""
    with tempfile.TemporaryDirectory(dir=workspace.folder("scratch")) as folder:
        yield Scratch(workspace, Path(folder))
