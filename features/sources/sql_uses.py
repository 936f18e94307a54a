"""What a SQL expression does with each of its columns. Unlike the column's values, that is the same in every batch."""

import json
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

import polars as pl


class Use(Enum):
    RESULT = auto()  # passed on as it is, as by COALESCE(a, b)
    SPELLED = auto()  # written into a key, as by CONCAT(site, '/', slot)
    COMPUTED_AND_SPELLED = auto()  # CONCAT('b', user % 7)
    ROUNDED_AND_SPELLED = auto()  # CONCAT('b', FLOOR(bid))
    TEXT = auto()  # LEFT(code, 2)
    CONDITION = auto()  # CASE WHEN is_app THEN ...
    OTHER = auto()


_IN_A_KEY = (Use.SPELLED, Use.COMPUTED_AND_SPELLED, Use.ROUNDED_AND_SPELLED)


def uses_of(expression: pl.Expr) -> dict[str, set[Use]]:
    """Give each column's uses. To ask whether it is null is none.

    >>> uses = uses_of(pl.sql_expr("CASE WHEN slot IS NULL THEN 'none' ELSE site || '/' || slot END"))
    >>> uses["slot"] == {Use.SPELLED}
    True
    """
    uses = defaultdict[str, set[Use]](set)
    for column, use in _walk(json.loads(expression.meta.undo_aliases().meta.serialize(format="json")), Use.RESULT):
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
    # Text that is compared or taken apart stays as it is written, as in COALESCE(version, '') = '7.0'.
    spelled = Use.SPELLED if use in (Use.RESULT, Use.SPELLED) else Use.TEXT
    computed = Use.COMPUTED_AND_SPELLED if use == Use.SPELLED else use if use in _IN_A_KEY else Use.OTHER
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
    return [(child, computed) for child in (node.values() if isinstance(node, dict) else node)]


def _is_text(node: Any) -> bool:
    """Say whether a node is a constant in quotes. What may take its place must then be text too."""
    match node:
        case {"Literal": {"Scalar": {"String": _}}}:
            return True
    return False
