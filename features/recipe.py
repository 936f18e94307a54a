"""How a version gets its rows. A bundle carries this, so later edits to the project never change it."""

from ..infra.settings import Section
from .settings import Fields, Table, View, all_fields, entity_columns
from .sources.columns import Column, input_columns
from .sources.derivation import Derivation
from .sources.sql_types import kind_of
from .splits import SplitRule


class Recipe(Section):
    table: Table
    views: dict[str, View]
    split: SplitRule
    fitted_derivation: Derivation | None = None  # with the types that training saw. Bundle format 2 has none.
    ignored_columns: tuple[str, ...] | None = None  # the source's columns that a view's feature of that name replaced

    @property
    def derivation(self) -> Derivation:
        return self.fitted_derivation or Derivation.of(self.table.source)

    @property
    def fields(self) -> Fields:
        return all_fields(self.table, self.views)

    @property
    def inputs(self) -> dict[str, str]:
        """The kind of each input that comes from a row, once it is derived. An entity's key is categorical."""
        names = dict.fromkeys((*self.table.names, *entity_columns(self.views)))
        kinds = self.table.kinds
        return {name: kinds.get(name, "categorical") for name in names if name not in self.table.training_only}

    @property
    def kinds(self) -> dict[str, str]:
        """The kind of each raw column that a client sends."""
        derivation, inputs = self.derivation.making(list(self.inputs)), self.inputs
        kinds = {}
        for name in derivation.raw_columns(list(inputs)):
            if name in inputs and name not in derivation.formulas:
                kinds[name] = inputs[name]
            else:
                kinds[name] = kind_of(derivation.ingredients[name])
        return kinds

    @property
    def required(self) -> list[str]:
        """The raw columns that a row must bring, unless it brings what is derived from them."""
        needed = [name for name in self.inputs if name not in self.table.optional]
        return [name for name in self.derivation.raw_columns(needed) if name not in self.table.optional]

    def input_columns(self, current: Derivation) -> list[Column]:
        """Give this version's inputs, as they are read from a source whose own derivation is `current`."""
        return self.derivation.columns_beside(current, input_columns(self.table, self.views))

    def split_columns(self, current: Derivation) -> list[Column]:
        """Give the columns that decided each row's draw, in the same way."""
        return self.split.key_columns(self.derivation, current)
