"""Online values of any view, wherever it is kept."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ...infra.registry import Registry
from ...infra.workspace import Workspace
from ..settings import View
from .online import Key, OnlineRows, online_address, view_id

if TYPE_CHECKING:
    from .foreign import ForeignView

Lookup = Callable[[Sequence[Key]], list[Sequence[Any] | None]]  # values in the order of the view's `names`


def materialized_views(registry: Registry) -> dict[str, View]:
    """As they were defined when they were last materialized."""
    return {name: View.model_validate(view.definition) for name, view in registry.views().items()}


class Lookups:
    def __init__(self, workspace: Workspace, registry: Registry, deadline_s: float | None = None) -> None:
        self._root = workspace.root
        self.rows = OnlineRows(online_address(workspace), registry.identity, deadline_s=deadline_s)

    def of(self, name: str, view: View) -> Lookup:
        """Gives None for an entity that has no features."""
        if view.feast:
            return self.foreign(name, view).read
        identity = view_id(name, view)
        return lambda keys: [row and row.values for row in self.rows.read(identity, keys)]

    def foreign(self, name: str, view: View) -> ForeignView:
        """A view in a team's own repository. Only this imports Feast."""
        from .foreign import ForeignView

        return ForeignView(self._root, name, view)
