"""How a version gets its rows. A bundle carries this, so later edits to the project never change it."""

from ..infra.settings import Section
from .settings import Fields, Table, View, all_fields, entity_columns
from .splits import SplitRule


class Recipe(Section):
    table: Table
    views: dict[str, View]
    split: SplitRule

    @property
    def fields(self) -> Fields:
        return all_fields(self.table, self.views)

    @property
    def sent(self) -> list[str]:
        """The inputs that come with a request."""
        names = dict.fromkeys((*self.table.names, *entity_columns(self.views)))
        return [name for name in names if name not in self.table.training_only]

    @property
    def kinds(self) -> dict[str, str]:
        """Of the inputs that are sent. An entity's key is categorical."""
        kinds = self.table.kinds
        return {name: kinds.get(name, "categorical") for name in self.sent}

    @property
    def required(self) -> list[str]:
        return [name for name in self.sent if name not in self.table.optional]
