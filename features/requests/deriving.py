"""Gives a request's rows the inputs that a version renames and derives, by the same SQL that a file's rows get."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import polars as pl

from ..sources.columns import Column
from ..sources.derivation import Derivation, DerivationPlan
from ..sources.sql.formula import EXACT_FLOATS, FormulaFailed
from ..sources.sql.sql_types import BOOLEAN, INTEGER, KEY, NUMBER, OTHER, TEXT, dtype_of, kind_of
from ..values.json_values import column_of
from ..values.numbers import numbers
from .rows import BadRow, RequestRows, Row, as_sent, place_of, quote

_KEPT_PLANS = 64  # for each derived input. There is one for each set of columns that clients send.


class Deriver:
    """Applies a version's `rename` and `derive` to requests."""

    def __init__(self, derivation: Derivation, inputs: Sequence[Column], optional: Collection[str]) -> None:
        self._derivation = derivation
        self._derived_inputs = [
            _DerivedInput(column, derivation.making([column.name]), optional)
            for column in inputs
            if column.name in derivation.formulas
        ]

    def __call__(self, request: RequestRows) -> RequestRows:
        """Give a request whose rows have the model's inputs. The one that is passed in stays as it is."""
        if not self._derived_inputs and not self._derivation.rename:
            return request
        context, *rows = self._renamed([request.context, *request.rows])
        raw = RequestRows(rows, context)
        derived = RequestRows([dict(row) for row in rows], dict(context))
        for derived_input in self._derived_inputs:
            derived_input.compute(raw, into=derived)
        return derived

    def _renamed(self, rows: list[Row]) -> list[Row]:
        if not any(old in row for old in self._derivation.rename for row in rows):
            return rows
        return [{name: row[stored] for name, stored in self._derivation.stored_names(row).items()} for row in rows]


class _DerivedInput:
    """One input that SQL computes: once for all rows that have it from the context, and in one call for the rest."""

    def __init__(self, column: Column, derivation: Derivation, optional: Collection[str]) -> None:
        self._column = column
        self._sql_types = derivation.ingredients
        self._scalar_ingredients = {
            name
            for name, sql_type in self._sql_types.items()
            if sql_type not in (None, OTHER) and kind_of(sql_type) != "list"
        }
        self._is_optional = column.name in optional
        # A client may send the result itself, unless its name is that of a raw column, as in `bid: bid / 100`.
        self._may_be_sent = column.name not in derivation.ingredients
        self._relevant_names = frozenset([*derivation.ingredients, *derivation.formulas])
        self._plan_for = lru_cache(_KEPT_PLANS)(lambda present: derivation.plan([column.name], present, optional))

    def compute(self, raw: RequestRows, into: RequestRows) -> None:
        """Compute the input from the raw request, and put it into a copy of that request."""
        name = self._column.name
        in_context = self._relevant_names.intersection(raw.context)
        indices_by_names = defaultdict[frozenset[str], list[int]](list)
        for index, row in enumerate(raw.rows):
            indices_by_names[self._relevant_names.intersection(row)].append(index)
        into.context.pop(name, None)
        rows = into.rows
        for in_row, indices in indices_by_names.items():
            # A result that a row brings overrules the context, as any of a row's values does.
            brings_result = self._may_be_sent and name in in_row
            plan = self._plan_for(in_row if brings_result else in_row | in_context)
            if plan.absent:
                if not self._is_optional:
                    raise BadRow.lacking(indices[0], plan.absent[name], needed_for=name)
                values = [None] * len(indices)
            elif not in_row:
                into.context[name] = self._evaluate(plan, raw.context, rows=[{}], indices=[None])[0]
                continue
            else:
                values = self._evaluate(plan, raw.context, rows=[raw.rows[i] for i in indices], indices=indices)
            for index, value in zip(indices, values, strict=True):
                rows[index][name] = value

    def _evaluate(
        self, plan: DerivationPlan, context: Row, rows: list[Row], indices: Sequence[int | None]
    ) -> list[Any]:
        """Give the input's value for each row, as a client would send it. The `indices` are for messages."""
        ingredients = {name: [row.get(name, context.get(name)) for row in rows] for name in plan.read}
        if not plan.formulas:
            return ingredients[self._column.name]
        frame = pl.DataFrame([self._series(name, values) for name, values in ingredients.items()], height=len(rows))
        for name in self._scalar_ingredients.intersection(ingredients):
            if frame.get_column(name).dtype.is_nested():
                values = ingredients[name]
                position = next(i for i, value in enumerate(values) if isinstance(value, list | dict))
                raise BadRow.misfit(indices[position], name, values[position], "a single value")
        try:
            derived = plan.apply(frame).get_column(self._column.name)
        except FormulaFailed as failure:
            sent = ", ".join(quote(name, values[failure.row]) for name, values in ingredients.items())
            raise BadRow(f"{place_of(indices[failure.row])}: {sent}, and {failure}") from None
        return self._as_sent(derived, indices)

    def _as_sent(self, derived: pl.Series, indices: Sequence[int | None]) -> list[Any]:
        column = self._column
        if column.convert is numbers and derived.dtype in (pl.Float64, pl.Int64):  # the usual case needs no check
            return derived.to_list()
        typed = column.typed(derived)
        misfit = typed.first_misfit()
        if misfit is not None:
            place = place_of(indices[misfit])
            raise BadRow(f'{place}: "{column.name}" comes out as {derived[misfit]!r}, which is not {column.expected}.')
        return [as_sent(value) for value in typed.values.to_list()]

    def _series(self, name: str, values: list[Any]) -> pl.Series:
        """Build an ingredient in the type that the SQL sees, if that is quick. Otherwise read it as JSON Lines are."""
        sql_type = self._sql_types.get(name)
        with suppress(TypeError, OverflowError, ValueError, RuntimeError, pl.exceptions.PolarsError):
            if sql_type == NUMBER and any(type(value) is int and abs(value) >= EXACT_FLOATS for value in values):
                return column_of(name, values)  # a float would lose digits of this integer
            if sql_type in (INTEGER, NUMBER, TEXT, BOOLEAN):
                return pl.Series(name, values, dtype_of(sql_type))
            python_types = {type(value) for value in values} - {type(None)}
            if sql_type == KEY and python_types in ({str}, {int}):
                return pl.Series(name, values, pl.String if str in python_types else pl.Int64)
            if sql_type is None and python_types == {int, float}:
                return pl.Series(name, values, pl.Float64)
            if len(python_types) == 1 and (sql_type in (None, OTHER) or kind_of(sql_type) == "list"):
                return pl.Series(name, values)
        return column_of(name, values)
