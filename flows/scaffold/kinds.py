"""Guesses what each column is, from its name and a sample of its values."""

import re
from typing import Literal

import numpy as np
import polars as pl

from ...features.keys import key_column
from ...features.values.lists import LIST_SEPARATOR, holds_vectors, weighted_lists
from ...features.values.numbers import numbers
from ...features.values.times import instants
from ...features.values.types import UNREADABLE, can_read, is_spark_vector, is_wrapped_list
from ...trainers.metrics.auc import auc
from .times import time_formats

Kind = Literal["numeric", "categorical", "lists", "time"]

# In an ad log, a whole number under one of these names says which one, and not how many.
THINGS = frozenset({
    "account", "ad", "adgroup", "adset", "adslot", "advertiser", "agent", "app", "asn", "banner", "brand", "browser",
    "campaign", "carrier", "cat", "cate", "category", "channel", "city", "client", "cookie", "country", "creative",
    "customer", "device", "dma", "domain", "exchange", "geo", "ip", "isp", "item", "language", "lineitem", "make",
    "merchant", "model", "network", "os", "placement", "platform", "product", "province", "publisher", "region",
    "seller", "session", "shop", "site", "sku", "slot", "state", "store", "user", "visitor", "zone",
})  # fmt: skip
ID_WORDS = frozenset({"id", "key", "code", "zip", "zipcode", "postcode", "uuid", "guid", "hash", "type", "version"})
AMOUNT_WORDS = frozenset({"n", "num", "count", "total", "sum", "avg", "mean", "per", "by", "on", "in", "since"})
WORDS_ENDING_IN_ID = re.compile(r"(bid|paid|valid|grid|rapid|liquid|solid|void|hybrid|android|covid)$|^(mid|kid)$")
TIME_NAME = re.compile(r"(?i:(^|[_. -])(date|datetime|day|dt|time|timestamp|ts|t)$|_at$)|[a-z](Date|Time|At)$")
INDEX_NAME = re.compile(r"|Unnamed: .*|__index_level_\d+__|__null_dask_index__")
ROW_NUMBER_NAME = re.compile(r"(?i)index|level_0|row|row_?(n|nr|num|number)|\.\.\.1|_c0")
# Above these shares of a column, the other values are faults to report, and not categories.
MOSTLY, MOSTLY_DECIMALS = 0.98, 0.8
LIST_SHARE = 0.05  # of a column's values, above which a separator in them makes it a column of lists
LEAK_AUC = 0.99
NESTED = "nested values"
LEAK = "gives the label away: it alone separates the classes"


def is_id_name(name: str) -> bool:
    """Say whether a name is like `user_id`, `userid`, `StockCode` or `app`, and unlike `bid` or `clicks_per_user`."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if not words:
        return False
    last = words[-1]
    if last in ID_WORDS or words[0] == "id" or (last == "no" and len(words) > 1):
        return True
    if last.endswith("id"):
        return last.removesuffix("id") in THINGS or not WORDS_ENDING_IN_ID.search(last)
    return last in THINGS and not AMOUNT_WORDS.intersection(words)


def kind_of(values: pl.Series) -> Kind:
    if values.dtype.is_nested():
        return "lists"
    if isinstance(values.dtype, pl.Datetime | pl.Date):
        return "time"
    if values.dtype in (pl.Boolean, pl.Categorical, pl.Enum, pl.Binary):
        return "categorical"
    keys = key_column(values).drop_nulls()
    parsed, bad = numbers(keys)
    has_fractions = (parsed % 1 > 0).any()
    share = MOSTLY_DECIMALS if has_fractions else MOSTLY
    if parsed.count() and (bad is None or bad.sum() <= (1 - share) * len(keys)):
        if TIME_NAME.search(values.name) and time_formats(values, numbers_too=True):
            return "time"
        is_named_as_id = is_id_name(values.name) and (not has_fractions or values.name.lower().endswith("version"))
        is_spelled_as_id = keys.str.contains(r"^(0\d+|-?\d{16,}|true|false|t|f)$").any()
        return "categorical" if is_named_as_id or is_spelled_as_id else "numeric"
    if instants(None, keys)[0].count() >= MOSTLY * len(keys) or time_formats(values):
        return "time"
    return "lists" if keys.str.contains(LIST_SEPARATOR, literal=True).sum() > LIST_SHARE * len(keys) else "categorical"


def reason_to_leave_out(values: pl.Series, clicks: np.ndarray | None) -> str | None:
    if values.dtype == UNREADABLE and values.count():
        return f"of the type {values.struct[0].drop_nulls()[0]}, which has no reading"
    if not can_read(values.dtype) or _is_record(values.dtype):
        return NESTED
    if values.dtype.is_nested():
        return _reason_to_leave_out_nested(values)
    keys = key_column(values)
    if not keys.count():
        return "empty"
    if keys.n_unique() == 1:
        return "the same in every row"
    kind = kind_of(values)
    if kind == "lists":
        return _reason_to_leave_out_nested(values)
    if kind == "time":
        return None
    if len(keys) >= 20 and _identifies_rows(values, kind):
        return "a row id: no two rows share a value"
    if clicks is not None and _alone_auc(values, kind, clicks) > LEAK_AUC:
        return LEAK
    return None


def _is_record(dtype: pl.DataType) -> bool:
    """A struct such as `{lat, lon}` could be read as keys with weights, and is seldom meant so."""
    return isinstance(dtype, pl.Struct) and not is_wrapped_list(dtype) and not is_spark_vector(dtype)


def _reason_to_leave_out_nested(values: pl.Series) -> str | None:
    lists, is_bad = weighted_lists(values)
    if is_bad is not None and 2 * is_bad.sum() > values.count():
        return NESTED
    keys = lists.explode().struct.field("key").drop_nulls()
    if keys.is_empty():
        return "empty"
    parsed, _ = numbers(keys)
    if holds_vectors(values) or (parsed.count() >= MOSTLY * len(keys) and (parsed % 1 > 0).any()):
        return "a vector of numbers, not a list of keys. Save its elements as columns to use them"
    return None


def _identifies_rows(values: pl.Series, kind: Kind) -> bool:
    if kind == "categorical" or ROW_NUMBER_NAME.fullmatch(values.name):
        return key_column(values).n_unique() == len(values)
    steps = numbers(values)[0].diff()
    return (steps == 1).sum() > 0.99 * (len(values) - 1)


def _alone_auc(values: pl.Series, kind: Kind, clicks: np.ndarray) -> float:
    """Of the odd rows, scored by the click rate that their value, or range of values, has in the even rows."""
    if min(clicks[1::2].sum(), (~clicks[1::2]).sum()) < 10:
        return 0.5
    if kind == "numeric":
        ranks = numbers(values)[0].rank("min")
        codes = (ranks.cast(pl.Int64) * 200 // len(values) + 1).fill_null(0).to_numpy()
    else:
        codes = key_column(values).rank("dense").fill_null(0).to_numpy()
    size = int(codes.max()) + 1
    rates = (np.bincount(codes[::2], clicks[::2], size) + clicks.mean()) / (np.bincount(codes[::2], minlength=size) + 1)
    return auc(rates[codes[1::2]], clicks[1::2]) or 0.5
