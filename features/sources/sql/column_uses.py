"""Finds what a SQL expression does with each of its columns. Unlike their values, that is the same in every batch.

This walks Polars' own expression tree. A SQL library such as sqlglot would be a second parser, which could read an
expression otherwise than the one that runs it. Polars does not promise that the tree's JSON keeps its shape, so a test
has an example for each pattern below.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

import polars as pl


class Use(Enum):
    """What becomes of a column's value."""

    RESULT = auto()  # passed on as it is, as by COALESCE(a, b)
    SPELLED = auto()  # written into a key, as by CONCAT(site, '/', slot)
    COMPUTED_AND_SPELLED = auto()  # CONCAT('b', user % 7)
    ROUNDED_AND_SPELLED = auto()  # CONCAT('b', FLOOR(bid))
    TEXT = auto()  # LEFT(code, 2)
    CONDITION = auto()  # CASE WHEN is_app THEN ...
    OTHER = auto()


_IN_A_KEY = (Use.SPELLED, Use.COMPUTED_AND_SPELLED, Use.ROUNDED_AND_SPELLED)


def uses_of(expression: pl.Expr) -> dict[str, set[Use]]:
    """Give each column's uses. Asking whether it is null does not count as one.

    >>> uses = uses_of(pl.sql_expr("CASE WHEN slot IS NULL THEN 'none' ELSE site || '/' || slot END"))
    >>> uses["slot"] == {Use.SPELLED}
    True
    """
    uses = defaultdict[str, set[Use]](set)
    tree = json.loads(expression.meta.undo_aliases().meta.serialize(format="json"))
    for column, use in _walk(tree, Use.RESULT):
        uses[column].add(use)
    return uses


def _walk(node: Any, use: Use) -> Iterator[tuple[str, Use]]:
    """Give the columns under a node of Polars' expression tree, whose own result has this use."""
    match node:
        case {"Column": str(column)}:
            yield column, use
        case dict() | list():
            for child, childs_use in _children(node, use):
                yield from _walk(child, childs_use)


def _children(node: Any, use: Use) -> list[tuple[Any, Use]]:
    """Give the nodes just below one, each with the use that this node makes of it."""
    # Text that is compared or taken apart stays as it is written, as in COALESCE(version, '') = '7.0'.
    spelled = Use.SPELLED if use in (Use.RESULT, Use.SPELLED) else Use.TEXT
    match node:
        case {"Literal": _} | {"Function": {"input": [{"Column": _}], "function": {"Boolean": "IsNull" | "IsNotNull"}}}:
            return []
        case {"Cast": {"expr": child, "dtype": {"Literal": "String"}}}:
            return [(child, spelled)]
        case {"Cast": {"expr": child, "dtype": {"Literal": "Boolean"}}}:
            return [(child, Use.CONDITION)]
        case {"Function": {"input": inputs, "function": {"StringExpr": {"ConcatHorizontal": _}}}}:
            return [(child, spelled) for child in inputs]
        case {"Function": {"input": [child], "function": {"StringExpr": "Uppercase" | "Lowercase"}}}:
            return [(child, spelled)]
        case {"Function": {"input": [text, *others], "function": {"StringExpr": _}}}:
            return [(text, Use.TEXT), (others, Use.OTHER)]
        case {"Function": {"input": inputs, "function": "Floor" | "Ceil" | {"Sql": {"Round": _}}}} if use in _IN_A_KEY:
            return [(inputs, Use.ROUNDED_AND_SPELLED)]
        case {"Function": {"input": choices, "function": "Coalesce"}}:
            return [(choice, spelled if any(map(_is_text, choices)) else use) for choice in choices]
        case {"Ternary": {"predicate": condition, "truthy": first, "falsy": second}}:
            passed_on = spelled if _is_text(first) or _is_text(second) else use
            return [(condition, Use.CONDITION), (first, passed_on), (second, passed_on)]
        case {"BinaryExpr": {"left": left, "op": "And" | "Or", "right": right}} if use == Use.CONDITION:
            return [(left, use), (right, use)]
        case {"BinaryExpr": {"left": child, "right": {"Literal": {"Scalar": {"Boolean": _}}}}}:
            return [(child, Use.CONDITION)]
        case {"BinaryExpr": {"left": {"Cast": {"dtype": {"Literal": "String"}}} as left, "op": "Plus", "right": right}}:
            return [(left, spelled), (right, spelled)]  # the operator ||
    children = node.values() if isinstance(node, dict) else node
    return [(child, _use_in_a_computation(use)) for child in children]


def _use_in_a_computation(use_of_result: Use) -> Use:
    """Give the use of an operand, such as `user` in `user % 7`."""
    if use_of_result == Use.SPELLED:
        return Use.COMPUTED_AND_SPELLED
    return use_of_result if use_of_result in _IN_A_KEY else Use.OTHER


def _is_text(node: Any) -> bool:
    """Say whether a node is a constant in quotes. What may take its place must then be text too."""
    match node:
        case {"Literal": {"Scalar": {"String": _}}}:
            return True
    return False
