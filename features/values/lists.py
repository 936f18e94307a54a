"""Values as lists of keys, each with a weight."""

import polars as pl

from ..keys import key_column
from .numbers import numbers
from .types import Typed, is_spark_vector, is_wrapped_list, key_and_weight, roles_of

WEIGHTED_LIST = pl.List(pl.Struct({"key": pl.String, "weight": pl.Float64}))
LIST_SEPARATOR = "|"

_VECTOR_SAMPLE = 200  # rows
_FEWEST_VECTORS = 5  # fewer lists can have the same length by chance


def weighted_lists(raw: pl.Series) -> Typed:
    """Read lists of keys or of pairs, maps, structs of weights, or text such as "a|b". Missing is the empty list."""
    if "list" not in roles_of(raw.dtype):
        return Typed(pl.Series([[]] * len(raw), dtype=WEIGHTED_LIST), raw.is_not_null())
    row, key, weight = _entries(raw)
    entries = pl.DataFrame({"index": row, "key": key_column(key), "weight": numbers(weight)[0]}).drop_nulls("key")
    rows = pl.int_range(len(raw), dtype=pl.UInt32, eager=True).to_frame("index")
    sound = pl.col("weight").is_finite().fill_null(False).all()
    grouped = entries.group_by("index").agg(items=pl.struct("key", "weight"), sound=sound)
    joined = rows.join(grouped, on="index", how="left", maintain_order="left")
    return Typed(joined["items"].cast(WEIGHTED_LIST).fill_null([]), ~joined["sound"].fill_null(True))


def holds_vectors(raw: pl.Series) -> bool:
    """Say whether a column's lists are vectors, such as embeddings or multi-hot flags, and so hold no keys.

    >>> holds_vectors(pl.Series([[0, 1, 1]] * 5)), holds_vectors(pl.Series([[0, 1], [1]] * 5))
    (True, False)
    """
    lists = weighted_lists(raw.drop_nulls().head(_VECTOR_SAMPLE))[0]
    lists = lists.filter(lists.list.len() > 0)
    if len(lists) < _FEWEST_VECTORS or lists.list.len().max() == 1:
        return False
    keys = lists.explode().struct["key"]
    if 2 * keys.str.contains(r"^-?\d+\.\d{4,}(e-?\d+)?$").sum() > len(keys):
        return True
    if lists.list.len().n_unique() > 1:
        return False
    if keys.is_in(["0", "1", "false", "true"]).all():
        return True
    is_all_numbers = keys.cast(pl.Float64, strict=False).null_count() == 0
    return is_all_numbers and 4 * keys.str.contains(".", literal=True).sum() > len(keys)


def _entries(raw: pl.Series) -> list[pl.Series]:
    """Give the row, the key and the weight of every item, in order."""
    if isinstance(raw.dtype, pl.Map):
        return _items(raw.map.entries()).unnest("item").drop_nulls("value").get_columns()
    if isinstance(raw.dtype, pl.Struct):
        return _entries_of_struct(raw, raw.dtype)
    if not raw.dtype.is_nested():
        raw = key_column(raw).str.split(LIST_SEPARATOR)
    row, item = _items(raw).get_columns()
    if not isinstance(item.dtype, pl.Struct):
        return [row, item, pl.ones(len(row), eager=True)]
    if len(item.dtype.fields) == 1:
        return [row, item.struct[0], pl.ones(len(row), eager=True)]
    key, weight = key_and_weight(item.dtype)
    return [row, item.struct[key], item.struct[weight]]


def _entries_of_struct(raw: pl.Series, dtype: pl.Struct) -> list[pl.Series]:
    """Each field is a key with its weight, as in a JSON object, unless the struct stands for a list."""
    if is_wrapped_list(dtype):
        return _entries(raw.struct[0])
    if is_spark_vector(dtype):
        positions = pl.int_ranges(pl.col("values").list.len(), dtype=pl.Int32)
        vectors = raw.struct.unnest().select(pl.col("indices").fill_null(positions), "values").with_row_index()
        return vectors.explode("indices", "values").filter(pl.col("values") != 0).get_columns()
    weights = raw.struct.unnest().cast(pl.Float64).fill_nan(None)
    entries = weights.unpivot().with_columns(row=pl.int_range(pl.len(), dtype=pl.UInt32) % len(raw))
    return entries.select("row", "variable", "value").drop_nulls().get_columns()


def _items(lists: pl.Series) -> pl.DataFrame:
    return lists.to_frame("item").with_row_index().explode("item").drop_nulls()
