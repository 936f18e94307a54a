"""What `adloom features` shows: each view's freshness and coverage, or one entity's values."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

import polars as pl

from ...features.requests.rows import as_sent
from ...features.settings import View
from ...features.sources.columns import TIME
from ...features.store.lookup import Lookups
from ...features.store.snapshots import ensure_snapshot
from ...features.values.keys import key_of
from ...features.values.times import INSTANT, instants
from ...infra.errors import UsageError
from ...infra.formatting import ago
from ...infra.registry import Registry
from ...infra.registry.records import MaterializedView
from ...infra.settings import suggest
from ...infra.workspace import Workspace
from ..project.settings import Project


@dataclass(frozen=True)
class ViewState:
    """A view as the project declares it, and what the online store has of it."""

    name: str
    view: View
    online: MaterializedView | None  # None if it is not online as now defined, or is in the user's own Feast

    def as_json(self) -> dict[str, Any]:
        view = self.view
        content = {"entity": view.entity, "features": view.names, "materialized_at": None, "feast": view.feast}
        if self.online:
            content |= asdict(self.online)
            del content["name"], content["definition"]
        return content

    def describe(self) -> str:
        """Write two lines: what the view holds, and how fresh and complete it is online."""
        return f"{self.name}, by {', '.join(self.view.entity)}: {', '.join(self.view.names)}\n  {self._freshness()}"

    def _freshness(self) -> str:
        online = self.online
        if self.view.feast:
            return f"Kept in the Feast repository {self.view.feast}."
        if not online:
            return "Not online as now defined. Run `adloom materialize`."
        text = f"{online.entities:,} entities online ({online.coverage or 0:.0%}), {ago(online.materialized_at)}"
        if online.newest_row:
            text += f", newest row {online.newest_row:%Y-%m-%d %H:%M} UTC"
        return text


def view_states(project: Project, only: str | None = None) -> list[ViewState]:
    """Give the state of one view, or of every view."""
    materialized = Registry(project.workspace).views()
    states = []
    for name in [only] if only else project.settings.features:
        view = _view_named(project, name)
        last = materialized.get(name)
        is_current = last and not view.feast and View.model_validate(last.definition) == view
        states.append(ViewState(name=name, view=view, online=last if is_current else None))
    return states


def entity_values(project: Project, name: str, key: tuple[str, ...], at: str | None) -> dict[str, Any] | None:
    """Give an entity's features from the online store or, with `at`, from the join that training uses.

    Give None for an entity that has none.
    """
    view = _view_named(project, name)
    if len(key) != len(view.entity):
        raise UsageError(f'A key of "{name}" is a value for each of: {", ".join(view.entity)}.')
    parts = [key_of(part) for part in key]
    if at is None:
        look_up = Lookups(project.workspace, Registry(project.workspace)).of(name, view)
        (row,) = look_up([parts])
    else:
        row = _joined_row(project.workspace, name, view, parts, at)
    if not row or all(value is None for value in row):
        return None
    return dict(zip(view.names, map(as_sent, row), strict=True))


def _joined_row(workspace: Workspace, name: str, view: View, key: Sequence[str | None], at: str) -> tuple[Any, ...]:
    from ...features.store.repository import Repository  # which loads Feast

    ensure_snapshot(workspace, name, view)
    schema = dict.fromkeys(view.entity, pl.String) | {TIME: INSTANT}
    event = pl.DataFrame([[*key, _instant(at)]], schema, orient="row")
    joined = Repository(workspace, Registry(workspace)).join(event, {name: view})
    return joined.select(view.names).row(0)


def _instant(text: str) -> datetime:
    time = instants(None, pl.Series([text])).values[0]
    if time is None:
        raise UsageError(f"--at {text}: write a time such as 2026-06-01 or 2026-06-01T12:00+02:00.")
    return time


def _view_named(project: Project, name: str) -> View:
    views = project.settings.features
    if name not in views:
        raise UsageError(f'{project.workspace.file} has no view "{name}". {suggest(name, views)}')
    return views[name]
