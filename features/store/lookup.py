"""Reads a view's online values, from adloom's online store or from a team's own Feast repository."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ...infra.registry import Registry
from ...infra.workspace import Workspace
from ..settings import View
from .online import Key, OnlineRows, online_address, view_id

if TYPE_CHECKING:
    from .foreign import ForeignView

# Gives each key's values, in the order of the view's `names`, or None for an entity that has no features.
Lookup = Callable[[Sequence[Key]], list[Sequence[Any] | None]]


def materialized_views(registry: Registry) -> dict[str, View]:
    """Give the project's views by name, as they were defined when they were last materialized."""
    return {name: View.model_validate(view.definition) for name, view in registry.views().items()}


class Lookups:
    """Makes the lookups of a project's views, which share one connection and its cache."""

    def __init__(self, workspace: Workspace, registry: Registry, deadline_s: float | None = None) -> None:
        self._root = workspace.root
        self.rows = OnlineRows(online_address(workspace), registry.identity, deadline_s=deadline_s)

    def of(self, name: str, view: View) -> Lookup:
        """Give the function that looks entities up in a view."""
        if view.feast:
            return self.foreign(name, view).read
        identity = view_id(name, view)
        return lambda keys: [row and row.values for row in self.rows.read(identity, keys)]

    def foreign(self, name: str, view: View) -> ForeignView:
        """Open a view in a team's own repository. Only this imports Feast, which takes seconds."""
        from .foreign import ForeignView

        return ForeignView(self._root, name, view)
