"""Guesses what each column is, from its name and a sample of its values."""

import re
from typing import Literal

import numpy as np
import polars as pl

from ...features.keys import key_column
from ...features.sources.columns import LIST_SEPARATOR, instants, numbers
from ...trainers.metrics.auc import auc
from .spellings import time_formats

Kind = Literal["numeric", "categorical", "lists", "time"]

ID_NAME = re.compile(r"(?i:(^|[_. -])(id|key|code|zip|uuid|hash)$)|[a-z](Id|ID|No|Code)$")
TIME_NAME = re.compile(r"(?i:(^|[_. -])(date|datetime|day|time|timestamp|ts|t)$|_at$)|[a-z](Date|Time|At)$")
# Above these shares of a column, the other values are faults to report, and not categories.
MOSTLY, MOSTLY_DECIMALS = 0.98, 0.8
LEAK_AUC = 0.99


def kind_of(values: pl.Series) -> Kind:
    if isinstance(values.dtype, pl.List | pl.Array):
        return "lists"
    if isinstance(values.dtype, pl.Datetime | pl.Date):
        return "time"
    if values.dtype in (pl.Boolean, pl.Categorical, pl.Enum):
        return "categorical"
    keys = key_column(values).drop_nulls()
    parsed, bad = numbers(keys)
    share = MOSTLY_DECIMALS if (parsed % 1 > 0).any() else MOSTLY
    if parsed.count() and (bad is None or bad.sum() <= (1 - share) * len(keys)):
        if TIME_NAME.search(values.name) and time_formats(values, numbers_too=True):
            return "time"
        whole = keys.str.contains(r"^-?\d+$")
        like_ids = keys.str.contains(r"^(0\d+|-?\d{16,}|true|false)$").any() or (
            ID_NAME.search(values.name) and whole.all()
        )
        return "categorical" if like_ids else "numeric"
    if instants(None, keys)[0].count() >= MOSTLY * len(keys) or time_formats(values):
        return "time"
    return "lists" if keys.str.contains(LIST_SEPARATOR, literal=True).sum() > 0.05 * len(keys) else "categorical"


def reason_to_leave_out(values: pl.Series, clicks: np.ndarray | None) -> str | None:
    if not values.name or values.name.startswith("Unnamed: "):
        return "an index, or a column without a usable name"
    if values.dtype.is_nested():
        return None if isinstance(values.dtype, pl.List | pl.Array) else "nested values"
    keys = key_column(values)
    if not keys.count():
        return "empty"
    if keys.n_unique() == 1:
        return "the same in every row"
    kind = kind_of(values)
    if kind in ("lists", "time"):
        return None
    counts_rows = kind == "numeric" and (numbers(values)[0].diff().drop_nulls() == 1).mean() > 0.99  # pyright: ignore
    if len(keys) >= 20 and (counts_rows or (kind == "categorical" and keys.n_unique() == len(keys))):
        return "a row id: no two rows share a value"
    if clicks is not None and _alone_auc(values, kind, clicks) > LEAK_AUC:
        return "gives the label away: it alone separates the classes"
    return None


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
