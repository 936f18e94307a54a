"""Lists that a file writes as text: `126^114^120`, or in brackets, as pandas, NumPy, Spark and databases print them."""

import ast
import json
from contextlib import suppress

import polars as pl

from ..settings.spelling import BRACKETS
from .lists import LIST_SEPARATOR
from .types import Typed

# The pieces of a printed list, such as ['auto', "it's"], [1 2 3], {auto -> 0.5} or WrappedArray(auto, food).
_NUMBER = r"[-+]?\d+\.?\d*(?:[eE][-+]?\d+)?"
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_UNQUOTED = r"""[^\s,:'"\[\](){}][^,\[\]{}]*"""
_ITEM = rf"(?:{_QUOTED}(?:\s*:\s*{_NUMBER})?|{_UNQUOTED})"
_BRACKETED = r"(?s)^\s*(?:(?:WrappedArray|ArrayBuffer|ArraySeq|List|set)?\((.*)\)|\[(.*)\]|\{(.*)\})\s*$"
_KEYS_WITH_BRACKETS = r"^\s*\([^,]+\)\s*$|[\])}]\s*\|\s*[\[({]"  # as in "(direct)" and "[a]|[b]"
_CERTAINLY_A_LIST = r"""(?s)^\s*(?:[\[{]|\w*\()(?:['"].*|[^|]*,[^|]*|[\d\s]*)[\])}]\s*$"""
_WEIGHTED = rf"""^(?:(.*['"])\s*:\s*|(.*)(?:: | -> |=))({_NUMBER})$"""
_NULL_ITEMS = ["None", "NULL", "null", "nan", "NaN", "<NA>"]


def is_in_brackets(text: pl.Series) -> pl.Series:
    """Mark the values that are written like `['a', 'b']`, `[a, b]`, `{a,b}` or `('a', 'b')`."""
    return text.str.contains(_BRACKETED) & ~text.str.contains(_KEYS_WITH_BRACKETS)


def looks_printed(text: pl.Series) -> bool:
    """Say whether any value is a list beyond doubt, as `['a']`, `[a, b]` and `[]` are, and `(direct)` is not."""
    return bool(text.str.contains(_CERTAINLY_A_LIST).any())


def plain_lists(spelling: str, text: pl.Series) -> Typed:
    """Give text as lists, and mark the values that are not lists of keys. `spelling` is a separator, or `BRACKETS`."""
    if spelling != BRACKETS:
        return Typed(text.str.split(spelling))
    distinct = text.drop_nulls().unique()  # lists repeat, and taking one apart costs more than looking it up
    lists = _taken_apart(distinct.alias("text"))
    rows = text.to_frame("text").join(lists, on="text", how="left", maintain_order="left")
    return Typed(rows["entries"].alias(text.name), rows["is_malformed"].fill_null(False))


def _taken_apart(text: pl.Series) -> pl.DataFrame:
    """Give each text with its `entries`, and with whether it `is_malformed`. Text outside brackets reads as `a|b`."""
    inside = _inside_brackets(pl.when(is_in_brackets(text)).then(pl.col("text")))
    is_well_formed = inside.str.contains(rf"^[\s,]*(?:{_ITEM}[\s,]*)*$")
    is_cut_short = inside.str.replace_all(_QUOTED, "").str.contains(r"(^|[\s,])\.\.\.([\s,]|$)")  # by NumPy
    frame = text.to_frame().select(
        "text",
        items=inside.str.extract_all(_ITEM).fill_null(pl.col("text").str.split(LIST_SEPARATOR)),
        has_weights=pl.col("text").str.contains(r"^\s*(\{|\[\()"),
        is_malformed=(~is_well_formed | is_cut_short).fill_null(pl.col("text").str.contains(r"^\s*\[[^\]]*$")),
    )
    item = pl.col("items").str.strip_chars()
    pair = pl.when("has_weights").then(item).str.extract_groups(_WEIGHTED).struct
    key = pl.coalesce(pair[0], pair[1], item)
    entries = frame.explode("items").select("text", key=key, weight=pair[2].cast(pl.Float64).fill_null(1.0))
    entries = entries.with_columns(key=_unquoted(entries["key"]))
    grouped = entries.group_by("text").agg(entries=pl.struct("key", "weight").filter(pl.col("key").is_not_null()))
    lists = frame.join(grouped, on="text", how="left")
    return lists.select("text", pl.col("entries").fill_null([]), "is_malformed")


def _inside_brackets(text: pl.Expr) -> pl.Expr:
    """Give the items between the brackets, without what NumPy and Python put around some of them."""
    inside = text.str.replace(_BRACKETED, "${1}${2}${3}")
    inside = inside.str.replace_all(rf"np\.\w+\(({_QUOTED}|[^()]*)\)", "${1}")
    inside = inside.str.replace_all(rf"\(({_QUOTED}), ({_NUMBER})\)", "${1}: ${2}")
    has_spaces_for_commas = inside.str.contains(r"^(?:[-+\d.e\s]|nan)+$")
    return pl.when(has_spaces_for_commas).then(inside.str.replace_all(r"\s+", ",")).otherwise(inside)


def _unquoted(items: pl.Series) -> pl.Series:
    """Take the quotes off each item. An unquoted `None` or the like becomes null."""
    is_quoted = items.str.contains(f"^{_QUOTED}$")
    escaped = items.filter(is_quoted & items.str.contains("\\", literal=True)).unique()
    items = items.replace({item: f"'{_unescaped(item)}'" for item in escaped} | dict.fromkeys(_NULL_ITEMS))
    return pl.select(pl.when(is_quoted).then(items.str.slice(1).str.head(-1)).otherwise(items)).to_series()


def _unescaped(quoted: str) -> str:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            return parse(quoted).encode().decode()
    return quoted[1:-1]
