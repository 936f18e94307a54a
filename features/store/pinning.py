"""Holds views still for as long as one piece of work reads them, however often they are refreshed meanwhile."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from ...infra.workspace import Workspace
from ..settings import View
from .snapshots import snapshot_path


@dataclass(frozen=True)
class PinnedViews:
    """A folder of hard links to views' snapshots.

    A refresh replaces a snapshot's file, and never rewrites it. So a second link to that file keeps its state.
    """

    workspace: Workspace
    folder: Path

    def pin(self, views: Iterable[tuple[str, View]]) -> None:
        """Keep each view as it is now, unless it is pinned already."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, view in views:
            current = snapshot_path(self.workspace, name, view)
            if current.exists() and not self.holds(name, view):
                try:
                    self._path(name, view).hardlink_to(current)
                except PermissionError:  # the file system has no hard links
                    shutil.copyfile(current, self._path(name, view))

    def holds(self, name: str, view: View) -> bool:
        """Say whether a view is pinned."""
        return self._path(name, view).exists()

    def is_current(self, name: str, view: View) -> bool:
        """Say whether a view has not been refreshed since it was pinned, if it was."""
        if not self.holds(name, view):
            return True
        return self._path(name, view).samefile(snapshot_path(self.workspace, name, view))

    def scan(self, name: str, view: View) -> pl.LazyFrame:
        return pl.scan_parquet(self._path(name, view), glob=False, hive_partitioning=False)

    def _path(self, name: str, view: View) -> Path:
        return self.folder / snapshot_path(self.workspace, name, view).name
