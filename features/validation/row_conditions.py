"""Finds the rows that an expectation's `row_condition` selects.

Great Expectations would hand the condition to pandas as it is, where `slot == 1` selects no row of a category and the
expectation then holds for want of rows. So each comparison is brought to one type before pandas evaluates it.
"""

import ast
import re
from typing import Any

import pandas as pd
import polars as pl
from great_expectations.execution_engine import PandasExecutionEngine
from great_expectations.expectations.row_conditions import Condition, PassThroughCondition

from ...infra.settings import suggest
from .comparable import as_numbers, as_text, flat, number_of, numbers_if_all_are, value_like

# Quoted text, a column's name in backticks, or an operator that pandas gives the precedence of `and` and `or`.
_NOT_AS_IN_PYTHON = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`|([&|])""")
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


def selected_rows(condition: Condition, rows: pl.LazyFrame) -> pl.Series:
    """Whether the condition holds, for each row."""
    if isinstance(condition, PassThroughCondition):
        query = condition.pass_through_filter
    else:
        query = PandasExecutionEngine().condition_to_filter_clause(condition)
    typing = _Typing(rows)
    try:
        tree = ast.parse(_NOT_AS_IN_PYTHON.sub(typing.as_python, query).strip(), mode="eval")
    except SyntaxError:
        raise ValueError(f'the row_condition is not a pandas query, such as slot == "top": {query}') from None
    holds = pd.eval(ast.unparse(typing.visit(tree)), resolvers=[typing.values], engine="python", local_dict={})
    if not isinstance(holds, pd.Series) or pd.api.types.infer_dtype(holds) not in ("boolean", "empty"):
        raise ValueError(f"the row_condition is not true or false for each row: {query}")
    return pl.Series(holds.astype("boolean").fillna(False).to_numpy(bool))


class _Typing(ast.NodeTransformer):
    """Replaces the columns of a query, and the values that they are compared with, by names of typed `values`."""

    def __init__(self, rows: pl.LazyFrame) -> None:
        self.values: dict[str, Any] = {}
        self._rows = rows
        self._quoted_names: dict[str, str] = {}

    def as_python(self, found: re.Match[str]) -> str:
        text, name, operator = found.groups()
        if text:
            return text
        if operator:
            return " and " if operator == "&" else " or "
        alias = f"_quoted_{len(self._quoted_names)}"
        self._quoted_names[alias] = name
        return alias

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return self._named(numbers_if_all_are(self._column(node)))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr == "str" and isinstance(node.value, ast.Name):
            return ast.Attribute(self._named(as_text(self._column(node.value))), "str")
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Name() as column, attr="isin"), args=[values]):
                return self.visit(ast.Compare(column, [ast.In()], [values]))
            case ast.Call(func=ast.Name()):  # such as abs(x), whose name is no column
                node.args = [self.visit(argument) for argument in node.args]
                return node
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        operands = [node.left, *node.comparators]
        names = [operand for operand in operands if isinstance(operand, ast.Name)]
        try:
            literals = {operand: ast.literal_eval(operand) for operand in operands if operand not in names}
        except ValueError:
            return self.generic_visit(node)
        if len(names) != 1:
            return self.generic_visit(node)

        column = self._column(names[0])
        ordered = any(isinstance(operator, _ORDERINGS) for operator in node.ops)
        if ordered and all(number_of(value) is not None for value in literals.values()):
            column = as_numbers(column)
        typed = {operand: _like(value, column) for operand, value in literals.items()}
        left, *comparators = (self._named(typed.get(operand, column)) for operand in operands)
        return ast.Compare(left, node.ops, [*comparators])

    def _column(self, node: ast.Name) -> pl.Series:
        name = self._quoted_names.get(node.id, node.id)
        schema = self._rows.collect_schema()
        if name not in schema:
            raise ValueError(f'"{name}" is not among the declared columns. {suggest(name, schema)}')
        return flat(self._rows.select(name).collect().to_series())

    def _named(self, value: Any) -> ast.Name:
        name = f"value_{len(self.values)}"
        self.values[name] = value.to_pandas() if isinstance(value, pl.Series) else value
        return ast.Name(name)


def _like(literal: Any, column: pl.Series) -> Any:
    if isinstance(literal, list | tuple | set):
        return [value_like(value, column) for value in literal]
    return value_like(literal, column)
