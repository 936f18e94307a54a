"""Gives a request's rows the inputs that a version renames and derives, as a file's rows get them."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import polars as pl
from msgspec import structs

from ...features.recipe import Recipe
from ...features.sources.columns import Column, input_columns
from ...features.sources.derivation import Derivation, DerivationPlan
from ...features.sources.json_lines import column_of
from ...features.sources.sql import EXACT_FLOATS, FormulaFailed
from ...features.sources.sql_types import BOOLEAN, INTEGER, KEY, NUMBER, OTHER, TEXT, dtype_of, kind_of
from ...features.values.numbers import numbers
from ..requests import PredictRequest, Refusal, as_sent
from .respelling import respelled

Row = dict[str, Any]


class Deriver:
    """Each derived input is computed once for all rows that have it from the context, and in one call for the rest."""

    def __init__(self, recipe: Recipe) -> None:
        derivation = recipe.derivation.making(list(recipe.inputs))
        self._derivation, self._source = derivation, recipe.table.source
        self._inputs = [
            _DerivedInput(column, derivation.making([column.name]), recipe)
            for column in input_columns(recipe.table, recipe.views)
            if column.name in derivation.formulas and column.name in recipe.inputs
        ]

    def __call__(self, request: PredictRequest) -> PredictRequest:
        """Give a request whose rows have the model's inputs. The one that is passed in stays as it is."""
        request = respelled(request, self._source)
        if not self._inputs and not self._derivation.rename:
            return request
        raw_context, *raw_rows = self._renamed([request.context, *request.rows])
        context, rows = dict(raw_context), [dict(row) for row in raw_rows]
        for derived in self._inputs:
            derived.add(raw_context, raw_rows, context, rows)
        return structs.replace(request, context=context, rows=rows)

    def _renamed(self, rows: list[Row]) -> list[Row]:
        if not any(old in row for old in self._derivation.rename for row in rows):
            return rows
        return [{name: row[stored] for name, stored in self._derivation.stored_names(row).items()} for row in rows]


class _DerivedInput:
    def __init__(self, column: Column, derivation: Derivation, recipe: Recipe) -> None:
        self._column, self._types = column, derivation.ingredients
        self._scalars = {
            name for name, own in self._types.items() if own not in (None, OTHER) and kind_of(own) != "list"
        }
        self._is_optional = column.name in recipe.table.optional
        self._has_own_name = column.name not in derivation.ingredients
        self._names = frozenset([*derivation.ingredients, *derivation.formulas])
        self._plan = lru_cache(64)(lambda present: derivation.plan([column.name], present, recipe.table.optional))

    def add(self, raw_context: Row, raw_rows: list[Row], context: Row, rows: list[Row]) -> None:
        """Compute the input from the raw context and rows, and put it into their copies."""
        name, shared = self._column.name, self._names.intersection(raw_context)
        groups = defaultdict[frozenset[str], list[int]](list)  # rows by which of the names they have
        for index, row in enumerate(raw_rows):
            groups[self._names.intersection(row)].append(index)
        context.pop(name, None)
        for own, indices in groups.items():
            # A value that a row has derived itself overrules the context, as any of its values does.
            plan = self._plan(own if self._has_own_name and name in own else own | shared)
            if plan.absent:
                values = self._without(plan, indices[0]) * len(indices)
            elif not own:
                context[name] = self._values(plan, raw_context, [{}], None)[0]
                continue
            else:
                values = self._values(plan, raw_context, [raw_rows[index] for index in indices], indices)
            for index, value in zip(indices, values, strict=True):
                rows[index][name] = value

    def _without(self, plan: DerivationPlan, index: int) -> list[None]:
        if self._is_optional:
            return [None]
        name, lacking = self._column.name, plan.absent[self._column.name]
        why = f', from which "{name}" is derived' if name != lacking else ""
        raise Refusal(
            422, f'rows[{index}] has no "{lacking}"{why}. Send it in the row or the context; null means missing.'
        )

    def _values(self, plan: DerivationPlan, context: Row, rows: list[Row], indices: Sequence[int] | None) -> list[Any]:
        def refusal(position: int, problem: object) -> Refusal:
            return Refusal(422, f"{'context' if indices is None else f'rows[{indices[position]}]'}: {problem}")

        name = self._column.name
        raw = {own: [row.get(own, context.get(own)) for row in rows] for own in plan.read}
        if not plan.formulas:
            return raw[name]
        frame = pl.DataFrame([self._series(*item) for item in raw.items()], height=len(rows))
        for own in self._scalars.intersection(raw):
            if frame.get_column(own).dtype.is_nested():
                position = next(index for index, value in enumerate(raw[own]) if isinstance(value, list | dict))
                raise refusal(position, f'"{own}" is {repr(raw[own][position])[:60]}, and must be a single value.')
        try:
            derived = plan.apply(frame).get_column(name)
        except FormulaFailed as failure:
            sent = ", ".join(f'"{own}" is {repr(values[failure.row])[:60]}' for own, values in raw.items())
            raise refusal(failure.row, f"{sent}, and {failure}") from None
        if self._column.convert is numbers and derived.dtype in (pl.Float64, pl.Int64):
            return derived.to_list()
        typed, bad = self._column.typed(derived)
        if bad is not None and bad.any():
            position = bad.arg_true()[0]
            raise refusal(
                position, f'"{name}" comes out as {derived[position]!r}, which is not {self._column.expected}.'
            )
        return [as_sent(value) for value in typed.to_list()]

    def _series(self, name: str, values: list[Any]) -> pl.Series:
        """Build the column in its own type if it can be. Anything else is read as the values of a JSON file are."""
        wanted = self._types.get(name)
        with suppress(TypeError, OverflowError, ValueError, RuntimeError, pl.exceptions.PolarsError):
            if wanted == NUMBER and any(type(value) is int and abs(value) >= EXACT_FLOATS for value in values):
                return column_of(name, values)
            if wanted in (INTEGER, NUMBER, TEXT, BOOLEAN):
                return pl.Series(name, values, dtype_of(wanted))
            kinds = {type(value) for value in values} - {type(None)}
            if wanted == KEY and kinds in ({str}, {int}):
                return pl.Series(name, values, pl.String if str in kinds else pl.Int64)
            if wanted is None and kinds == {int, float}:
                return pl.Series(name, values, pl.Float64)
            if len(kinds) == 1 and (wanted in (None, OTHER) or kind_of(wanted) == "list"):
                return pl.Series(name, values)
        return column_of(name, values)
