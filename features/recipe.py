"""How a version gets its rows. A bundle carries this, so later edits to the project never change it."""

from pathlib import Path
from typing import Any

from pydantic import field_validator

from ..infra.settings import Section
from .settings import Fields, Table, View, all_fields, entity_columns
from .sources.columns import Column, input_columns
from .sources.derivation import Derivation
from .sources.formats import named_format
from .sources.sql import Formula
from .sources.sql_types import INTEGER, kind_of
from .splits import SplitRule


class Recipe(Section):
    table: Table
    views: dict[str, View]
    split: SplitRule
    fitted_derivation: Derivation | None = None  # with the types that training saw. Bundle format 2 has none.
    ignored_columns: tuple[str, ...] | None = None  # the source's columns that a view's feature of that name replaced

    @field_validator("table", mode="before")
    @classmethod
    def _with_the_null_values_of_its_training(cls, given: Any) -> Any:
        """A stored source without the key had no null marker, so its version knows `\\N` as a value."""
        if isinstance(given, dict) and isinstance(source := given.get("source"), dict):
            return given | {"source": {"null_values": ()} | source}
        return given

    @property
    def derivation(self) -> Derivation:
        """A version without types chooses them from the rows at hand, as it would have from its own files."""
        if self.fitted_derivation:
            return self.fitted_derivation
        source = self.table.source
        path = Path(source.path)
        is_text = (source.separator or path.suffix) and named_format(path, source) != "parquet"
        formulas: dict[str, Formula] = {}
        for name, sql in source.derive.items():
            raw = tuple(column for column in Formula(sql=sql).columns if is_text and column not in formulas)
            formulas[name] = Formula(sql=sql, text_columns=raw, is_typed_by_values=True)
        return Derivation(rename=source.rename, formulas=formulas)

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
        in_keys = derivation.raw_columns([name for name, kind in inputs.items() if kind != "numeric"])
        kinds = {}
        for name in derivation.raw_columns(list(inputs)):
            if name in inputs and name not in derivation.formulas:
                kinds[name] = inputs[name]
            elif derivation.ingredients[name] == INTEGER and name not in in_keys:
                kinds[name] = "numeric"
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
