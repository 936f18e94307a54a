"""Finds the rows that an expectation's `row_condition` selects.

Great Expectations would hand the condition to pandas as it is, where `slot == 1` selects no row of a category and the
expectation then holds for want of rows. So each comparison is brought to one type before pandas evaluates it.
"""

import ast
import re
from typing import Any

import pandas as pd
import polars as pl

from ....infra.settings import suggest
from .comparable import as_numbers, as_text, lists_as_text, number_of, numbers_if_all_are, value_like

# Quoted text, a column's name in backticks, or an operator that pandas gives the precedence of `and` and `or`.
_NOT_AS_IN_PYTHON = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`|([&|])""")
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


def selected_rows(query: str, rows: pl.LazyFrame) -> pl.Series:
    """Say for each row whether a pandas query holds."""
    rewriter = _QueryRewriter(rows)
    python = _NOT_AS_IN_PYTHON.sub(rewriter.as_python, query).strip()
    try:
        tree = ast.parse(python, mode="eval")
    except SyntaxError:
        raise ValueError(f'the row_condition is not a pandas query, such as slot == "top": {query}') from None
    rewritten = ast.unparse(rewriter.visit(tree))
    holds = pd.eval(rewritten, resolvers=[rewriter.values], engine="python", local_dict={})
    if not isinstance(holds, pd.Series) or pd.api.types.infer_dtype(holds) not in ("boolean", "empty"):
        raise ValueError(f"the row_condition is not true or false for each row: {query}")
    return pl.Series(holds.astype("boolean").fillna(False).to_numpy(bool))


class _QueryRewriter(ast.NodeTransformer):
    """Replaces the columns of a query, and the values that they are compared with, by names of typed `values`."""

    def __init__(self, rows: pl.LazyFrame) -> None:
        self.values: dict[str, Any] = {}
        self._rows = rows
        self._quoted_names: dict[str, str] = {}

    def as_python(self, match: re.Match[str]) -> str:
        """Respell a match of `_NOT_AS_IN_PYTHON` so that Python's parser reads it as pandas would."""
        text, name, operator = match.groups()
        if text:
            return text
        if operator:
            return " and " if operator == "&" else " or "
        alias = f"_quoted_{len(self._quoted_names)}"
        self._quoted_names[alias] = name
        return alias

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return self._bind(numbers_if_all_are(self._column(node)))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr == "str" and isinstance(node.value, ast.Name):
            return ast.Attribute(self._bind(as_text(self._column(node.value))), "str")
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
        """Bring one column and the literals that it is compared with to one type. Leave other comparisons alone."""
        operands = [node.left, *node.comparators]
        names = [operand for operand in operands if isinstance(operand, ast.Name)]
        try:
            literals = {operand: ast.literal_eval(operand) for operand in operands if operand not in names}
        except ValueError:  # an operand is an expression
            return self.generic_visit(node)
        if len(names) != 1:
            return self.generic_visit(node)

        column = self._column(names[0])
        asks_for_order = any(isinstance(operator, _ORDERINGS) for operator in node.ops)
        if asks_for_order and all(number_of(value) is not None for value in literals.values()):
            column = as_numbers(column)
        typed = {operand: _literal_like(value, column) for operand, value in literals.items()}
        left, *comparators = (self._bind(typed.get(operand, column)) for operand in operands)
        return ast.Compare(left, node.ops, [*comparators])

    def _column(self, node: ast.Name) -> pl.Series:
        name = self._quoted_names.get(node.id, node.id)
        schema = self._rows.collect_schema()
        if name not in schema:
            raise ValueError(f'"{name}" is not among the declared columns. {suggest(name, schema)}')
        return lists_as_text(self._rows.select(name).collect().to_series())

    def _bind(self, value: Any) -> ast.Name:
        """Add a value to `values`, and give the name that stands for it."""
        name = f"value_{len(self.values)}"
        self.values[name] = value.to_pandas() if isinstance(value, pl.Series) else value
        return ast.Name(name)


def _literal_like(literal: Any, column: pl.Series) -> Any:
    if isinstance(literal, list | tuple | set):
        return [value_like(value, column) for value in literal]
    return value_like(literal, column)
