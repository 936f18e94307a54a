"""A version's way from a raw row to the fields that its network takes.

A bundle carries its recipe, so later edits to the project never change what a stored version scores. Every interface
goes through it, by `read_file`, `read_frame` or `request_reader`, and each of those takes the same steps:

1. respell: apply the source's null markers and list spellings (`values/respelling.py`)
2. rename and derive, with the types that the SQL saw in training (`sources/derivation.py`)
3. read each input as its kind says (`inputs/`)
4. fill in the `training_only` constants, and the optional inputs that a row leaves out

The features of `views` are then looked up, and `encoding/` turns the fields into arrays.
"""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import field_validator

from ..infra.settings import Section
from .history.rule import HistoryRule
from .requests.deriving import Deriver
from .requests.reader import RequestReader
from .settings import INPUT_KINDS, Fields, Table, View, all_fields, entity_columns
from .sources.columns import Column, columns_read_by, field_columns, input_columns, time_column, with_constants
from .sources.derivation import Derivation
from .sources.file_formats.detection import named_format
from .sources.file_formats.other_files import source_like
from .sources.frame_columns import frame_columns
from .sources.frames import read_frame
from .sources.reading import SourceFile
from .sources.sql.formula import Formula
from .sources.sql.sql_types import INTEGER, kind_of
from .splits import SplitRule


class Recipe(Section):
    table: Table
    views: dict[str, View]
    split: SplitRule
    history: HistoryRule | None = None
    fitted_derivation: Derivation | None = None  # with the types that training saw. Bundle format 2 has none.
    ignored_columns: tuple[str, ...] | None = None  # the source's columns that a view's feature of that name replaced

    @field_validator("table", mode="before")
    @classmethod
    def _with_the_null_values_of_its_training(cls, table: Any) -> Any:
        """Read a stored source that lacks `null_values` as having none, since its version knows `\\N` as a value."""
        if isinstance(table, dict) and isinstance(table.get("source"), dict):
            return table | {"source": {"null_values": ()} | table["source"]}
        return table

    # Reading rows to score

    def read_file(self, path: Path, keep: Sequence[Column] = ()) -> Iterator[pl.DataFrame]:
        """Read a file's rows in typed batches, along with the columns in `keep`."""
        file = self.source_file(path, to_score=True)
        for typed in file.strictly_typed([*self._columns_to_read(file.stored_columns), *keep]):
            yield self.complete(typed)

    def read_frame(self, frame: Any) -> pl.DataFrame:
        """Read a pandas, Polars or Arrow frame as typed rows."""
        columns = self._columns_to_read(frame_columns(frame))
        typed = read_frame(frame, columns, self.derivation, optional=self.table.optional, source=self.table.source)
        return self.complete(typed)

    def request_reader(self) -> RequestReader:
        """Prepare to read requests."""
        return RequestReader(
            table=self.table,
            views=self.views,
            inputs=self.inputs,
            deriver=Deriver(self.input_derivation, self._columns_from_rows(), self.table.optional),
            ignored_columns=self.ignored_columns or (),
        )

    def source_file(self, path: Path, *, to_score: bool) -> SourceFile:
        """Open a file as this version opened its own. Unless it is only `to_score`, it is filtered as those were."""
        return SourceFile(
            path,
            source_like(path, self.table.source),
            label=self.table.label_column,
            to_score=to_score,
            derivation=self.derivation,
            optional=self.table.optional if to_score else (),
        )

    def complete(self, typed: pl.DataFrame) -> pl.DataFrame:
        """Add the `training_only` constants to typed rows, and a blank for each input that they leave out."""
        typed = with_constants(typed, self.table)
        left_out = [column for column in input_columns(self.table, self.views) if column.name not in typed.columns]
        return typed.with_columns(column.blank(len(typed)) for column in left_out)

    def _columns_from_rows(self) -> list[Column]:
        inputs = self.inputs
        return [column for column in input_columns(self.table, self.views) if column.name in inputs]

    def _columns_to_read(self, stored_names: Collection[str]) -> list[Column]:
        """List what to read from rows that have these columns: inputs, their time, and features that they bring."""
        table = self.table
        derivation = self.derivation
        present = derivation.stored_names(stored_names)

        columns = self._columns_from_rows()
        dispensable = [column for column in columns if column.name in table.optional]
        if self.views and table.timestamp:
            time = time_column(table.timestamp)
            columns.append(time)
            dispensable.append(time)
        absent = derivation.plan([column.name for column in dispensable], present, table.optional).absent
        columns = [column for column in columns if not (column in dispensable and column.name in absent)]

        # A version that did not record its ignored columns cannot tell a feature from a raw column of that name.
        if self.ignored_columns is not None:
            brought = set(present) - set(self.ignored_columns)
            for view in self.views.values():
                columns += [feature for feature in field_columns(view) if feature.name in brought]
        return columns

    # What the version takes

    @property
    def fields(self) -> Fields:
        """What a row and its views bring to the network, by form."""
        return all_fields(self.table, self.views)

    @property
    def network_fields(self) -> Fields:
        """Everything that the network sees: `fields`, and the history of their ids."""
        fields = self.fields
        if not self.history:
            return fields
        return fields.model_copy(update={"numeric": fields.numeric + self.history.columns})

    @property
    def inputs(self) -> dict[str, str]:
        """The kind of each input that comes from a row, once it is derived. An entity's key is categorical."""
        kinds = self.table.kinds
        for key in entity_columns(self.views):
            kinds.setdefault(key, "categorical")
        return {name: kind for name, kind in kinds.items() if name not in self.table.training_only}

    @property
    def kinds(self) -> dict[str, str]:
        """The kind of each raw column that a client sends."""
        inputs = self.inputs
        derivation = self.input_derivation
        keyed_inputs = [name for name, kind in inputs.items() if INPUT_KINDS[kind].form != "number"]
        ends_in_a_key = derivation.raw_columns(keyed_inputs)
        kinds = {}
        for name in derivation.raw_columns(list(inputs)):
            if name in inputs and name not in derivation.formulas:
                kinds[name] = inputs[name]
            elif derivation.ingredients[name] == INTEGER and name not in ends_in_a_key:
                kinds[name] = "numeric"
            else:
                kinds[name] = kind_of(derivation.ingredients[name])
        return kinds

    @property
    def required(self) -> list[str]:
        """The raw columns that a row must bring, unless it brings what is derived from them."""
        needed = [name for name in self.inputs if name not in self.table.optional]
        return [name for name in self.derivation.raw_columns(needed) if name not in self.table.optional]

    @property
    def derivation(self) -> Derivation:
        """The source's `rename` and `derive`, with the types that the SQL sees."""
        return self.fitted_derivation or self._untyped_derivation()

    @property
    def input_derivation(self) -> Derivation:
        """The part of `derivation` that the inputs depend on."""
        return self.derivation.making(list(self.inputs))

    def _untyped_derivation(self) -> Derivation:
        """Have a version that stored no types choose them from the rows at hand, as it did from its own files."""
        source = self.table.source
        path = Path(source.path)
        is_text = (source.separator or path.suffix) and named_format(path, source) != "parquet"
        formulas: dict[str, Formula] = {}
        for name, sql in source.derive.items():
            raw_columns = tuple(column for column in Formula(sql=sql).columns if column not in formulas)
            formulas[name] = Formula(sql=sql, text_columns=raw_columns if is_text else (), is_typed_by_values=True)
        return Derivation(rename=source.rename, formulas=formulas)

    # Reading a later run's source, so that the gate can score this version on that run's rows

    def input_columns(self, current: Derivation) -> list[Column]:
        """Give this version's inputs, as they are read from a source whose own derivation is `current`."""
        return columns_read_by(self.derivation, input_columns(self.table, self.views), current=current)

    def split_columns(self, current: Derivation) -> list[Column]:
        """Give the columns that decided each row's draw, in the same way."""
        return self.split.key_columns(self.derivation, current)
