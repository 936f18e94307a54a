"""Reads lists written as text: `126^114^120`, or in brackets, as pandas, NumPy, Spark and databases print them.

No library's parser reads all of these. `ast.literal_eval` and JSON refuse Spark's `[auto, food]` and Postgres'
`{auto,food}`, and the former reads NumPy's `['auto' 'food']` as the one key "autofood". So regular expressions take
whole columns apart, and those two parsers only decode the escapes inside quotes.
"""

import ast
import json
from contextlib import suppress

import polars as pl

from ..settings.spelling import BRACKETS
from .lists import LIST_SEPARATOR
from .types import Typed

# The pieces of a printed list.
_NUMBER = r"[-+]?\d+\.?\d*(?:[eE][-+]?\d+)?"
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""  # 'auto' or "it's"
_UNQUOTED = r"""[^\s,:'"\[\](){}][^,\[\]{}]*"""  # fast food, or auto -> 0.5
_ITEM = rf"(?:{_QUOTED}(?:\s*:\s*{_NUMBER})?|{_UNQUOTED})"
# 'auto': 0.5 or auto -> 0.5. Its groups are a quoted key, an unquoted key, and the weight.
_WEIGHTED_ITEM = rf"""^(?:(.*['"])\s*:\s*|(.*)(?:: | -> |=))({_NUMBER})$"""
_NULL_ITEMS = ["None", "NULL", "null", "nan", "NaN", "<NA>"]

# Whole values. In the first, one of the three groups has what is between the brackets.
_BRACKETED = r"(?s)^\s*(?:(?:WrappedArray|ArrayBuffer|ArraySeq|List|set)?\((.*)\)|\[(.*)\]|\{(.*)\})\s*$"
_KEYS_WITH_BRACKETS = r"^\s*\([^,]+\)\s*$|[\])}]\s*\|\s*[\[({]"  # as in "(direct)" and "[a]|[b]"
_CERTAINLY_A_LIST = r"""(?s)^\s*(?:[\[{]|\w*\()(?:['"].*|[^|]*,[^|]*|[\d\s]*)[\])}]\s*$"""
_MAP_OR_PAIRS = r"^\s*(\{|\[\()"  # only in these is `a=1` a key with a weight
_NEVER_CLOSED = r"^\s*\[[^\]]*$"

# What is between the brackets.
_ONLY_ITEMS = rf"^[\s,]*(?:{_ITEM}[\s,]*)*$"
_ELLIPSIS = r"(^|[\s,])\.\.\.([\s,]|$)"  # NumPy prints it in place of the middle of a long array
_NUMPY_SCALAR = rf"np\.\w+\(({_QUOTED}|[^()]*)\)"  # np.int64(7)
_TUPLE_PAIR = rf"\(({_QUOTED}), ({_NUMBER})\)"  # ('auto', 0.5)
_NUMBERS_BETWEEN_SPACES = r"^(?:[-+\d.e\s]|nan)+$"  # 126 114 120


def is_in_brackets(text: pl.Series) -> pl.Series:
    """Mark the values that are written like `['a', 'b']`, `[a, b]`, `{a,b}` or `('a', 'b')`."""
    return text.str.contains(_BRACKETED) & ~text.str.contains(_KEYS_WITH_BRACKETS)


def looks_printed(text: pl.Series) -> bool:
    """Say whether any value is a list beyond doubt, as `['a']`, `[a, b]` and `[]` are, and `(direct)` is not."""
    return bool(text.str.contains(_CERTAINLY_A_LIST).any())


def plain_lists(spelling: str, text: pl.Series) -> Typed:
    """Take text apart into lists, and mark the values that are not a whole list of keys.

    `spelling` is a separator, or `BRACKETS`.

    >>> plain_lists(BRACKETS, pl.Series(["{auto -> 0.5}"])).values.to_list()
    [[{'key': 'auto', 'weight': 0.5}]]
    """
    if spelling != BRACKETS:
        return Typed(text.str.split(spelling))
    distinct = text.drop_nulls().unique()  # lists repeat, and taking one apart costs more than looking it up
    items = _split_into_items(distinct.alias("text"))
    lists = items.join(_keys_and_weights(items), on="text", how="left")
    lists = lists.select("text", pl.col("entries").fill_null([]), "is_malformed")
    rows = text.to_frame("text").join(lists, on="text", how="left", maintain_order="left")
    return Typed(rows["entries"].alias(text.name), is_misfit=rows["is_malformed"].fill_null(False))


def _split_into_items(text: pl.Series) -> pl.DataFrame:
    """Give each `text` with its `items`, still as text, and with whether it `is_malformed`.

    Text that is not in brackets reads as `a|b`.
    """
    whole = pl.col("text")
    inside = _inside_brackets(pl.when(is_in_brackets(text)).then(whole))  # null for text that is not in brackets
    is_well_formed = inside.str.contains(_ONLY_ITEMS)
    is_cut_short = inside.str.replace_all(_QUOTED, "").str.contains(_ELLIPSIS)
    return text.to_frame().select(
        whole,
        items=inside.str.extract_all(_ITEM).fill_null(whole.str.split(LIST_SEPARATOR)),
        has_weights=whole.str.contains(_MAP_OR_PAIRS),
        is_malformed=(~is_well_formed | is_cut_short).fill_null(whole.str.contains(_NEVER_CLOSED)),
    )


def _inside_brackets(text: pl.Expr) -> pl.Expr:
    """Give the items between the brackets, without what NumPy and Python put around some of them."""
    inside = text.str.replace(_BRACKETED, "${1}${2}${3}")
    inside = inside.str.replace_all(_NUMPY_SCALAR, "${1}")
    inside = inside.str.replace_all(_TUPLE_PAIR, "${1}: ${2}")
    with_commas = inside.str.replace_all(r"\s+", ",")
    return pl.when(inside.str.contains(_NUMBERS_BETWEEN_SPACES)).then(with_commas).otherwise(inside)


def _keys_and_weights(items: pl.DataFrame) -> pl.DataFrame:
    """Give each `text` with its `entries`, which are its items as keys with weights."""
    item = pl.col("items").str.strip_chars()
    groups = pl.when("has_weights").then(item).str.extract_groups(_WEIGHTED_ITEM).struct
    key = pl.coalesce(groups[0], groups[1], item)
    weight = groups[2].cast(pl.Float64).fill_null(1.0)
    entries = items.explode("items").select("text", key=key, weight=weight)
    entries = entries.with_columns(key=_unquote(entries["key"]))
    return entries.group_by("text").agg(entries=pl.struct("key", "weight").filter(pl.col("key").is_not_null()))


def _unquote(keys: pl.Series) -> pl.Series:
    """Take the quotes off each key. An unquoted `None` or the like becomes null."""
    is_quoted = keys.str.contains(f"^{_QUOTED}$")
    with_escapes = keys.filter(is_quoted & keys.str.contains("\\", literal=True)).unique()
    decoded = {key: f"'{_decode_escapes(key)}'" for key in with_escapes}
    keys = keys.replace(decoded | dict.fromkeys(_NULL_ITEMS))
    without_quotes = keys.str.slice(1).str.head(-1)
    return pl.select(pl.when(is_quoted).then(without_quotes).otherwise(keys)).to_series()


def _decode_escapes(quoted: str) -> str:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            return parse(quoted).encode().decode()  # encoding refuses half of a surrogate pair
    return quoted[1:-1]
