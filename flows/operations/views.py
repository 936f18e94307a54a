"""What `adloom features` shows: each view's freshness and coverage, or one entity's values."""

from datetime import datetime
from typing import Any

import polars as pl

from ...features.keys import key_of
from ...features.settings import View
from ...features.sources.columns import INSTANT, TIME
from ...features.store.lookup import Lookups
from ...features.store.snapshots import ensure_snapshot
from ...features.values.times import instants
from ...infra.errors import UsageError
from ...infra.formatting import ago
from ...infra.registry import Registry
from ...infra.settings import suggest
from ...serving.requests import as_sent
from ..project.settings import Project


def view_states(project: Project, only: str | None = None) -> dict[str, dict[str, Any]]:
    """Coverage is the share of the source's entities that have features online."""
    recorded, states = Registry(project.workspace).views(), {}
    for name in _names(project, only):
        view, last = project.settings.features[name], recorded.get(name)
        states[name] = {"entity": view.entity, "features": view.names, "materialized_at": None, "feast": view.feast}
        if last and View.model_validate(last.definition) == view and not view.feast:
            states[name] |= {key: value for key, value in vars(last).items() if key not in ("name", "definition")}
    return states


def describe_view(name: str, state: dict[str, Any]) -> str:
    head = f"{name}, by {', '.join(state['entity'])}: {', '.join(state['features'])}\n  "
    if state["feast"]:
        return head + f"Kept in the Feast repository {state['feast']}."
    if not state["materialized_at"]:
        return head + "Not online as now defined. Run `adloom materialize`."
    newest = f", newest row {state['newest_row']:%Y-%m-%d %H:%M} UTC" if state["newest_row"] else ""
    online = f"{state['entities']:,} entities online ({state['coverage'] or 0:.0%})"
    return f"{head}{online}, {ago(state['materialized_at'])}{newest}"


def entity_values(project: Project, name: str, key: tuple[str, ...], at: str | None) -> dict[str, Any] | None:
    """From the online store or, with `at`, from the join that training uses."""
    _names(project, name)
    workspace, view, registry = project.workspace, project.settings.features[name], Registry(project.workspace)
    if len(key) != len(view.entity):
        raise UsageError(f'A key of "{name}" is a value for each of: {", ".join(view.entity)}.')
    parts = [key_of(part) for part in key]
    if at is None:
        (row,) = Lookups(workspace, registry).of(name, view)([parts])
    else:
        from ...features.store.repository import Repository

        ensure_snapshot(workspace, name, view)
        schema = dict.fromkeys(view.entity, pl.String) | {TIME: INSTANT}
        event = pl.DataFrame([[*parts, _instant(at)]], schema, orient="row")
        row = Repository(workspace, registry).join(event, {name: view}).select(view.names).row(0)
    known = row and any(value is not None for value in row)
    return dict(zip(view.names, map(as_sent, row), strict=True)) if row and known else None


def _instant(text: str) -> datetime:
    if (time := instants(None, pl.Series([text]))[0][0]) is None:
        raise UsageError(f"--at {text}: write a time such as 2026-06-01 or 2026-06-01T12:00+02:00.")
    return time


def _names(project: Project, only: str | None) -> list[str]:
    views = project.settings.features
    if only is not None and only not in views:
        raise UsageError(f'{project.workspace.file} has no view "{only}". {suggest(only, views)}')
    return [only] if only else list(views)
